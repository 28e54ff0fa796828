// The page that shows each capability's health, and each resource with its owner.

import { badge, figures, h, keepFresh, list } from "./dom.js";
import { joinFacts } from "./format.js";
import { call } from "./wire.js";

export function healthPage(page, signal) {
  return keepFresh(page, signal, () => call("daemon.diagnose"), draw);
}

function draw({ version, state, capabilities, resources, gauges, nodes }) {
  return [
    h(".row", h("h1", "Health"), badge(state), h("span.quiet", `Synapse ${version}`)),
    figures([
      ["Active runs", String(gauges.active_runs)],
      ["Waiting for room", String(gauges.sessions_waiting_for_room)],
      ["Sessions in memory", String(gauges.loaded_sessions)],
    ]),
    nodes.length > 0 && [h("h2", "Nodes"), list(nodes.map(nodeRow))],
    h("h2", "Capabilities"),
    list(capabilities.map(capabilityRow)),
    h("h2", "Resources"),
    list(resources.map(resourceRow)),
  ];
}

function nodeRow({ name, version, projects, runs, max_runs }) {
  const detail = `Synapse ${version}, reaching ${projects} project(s)`;
  return row(name, detail, h("span.quiet", `${runs} of ${max_runs} runs`));
}

function capabilityRow({ capability, detail, advice, state }) {
  return row(capability, joinFacts(detail, advice), badge(state));
}

function resourceRow({ name, recovery, owner, state }) {
  return row(name, `After a crash: ${recovery}`, h("span.quiet", `owned by ${owner}`), badge(state));
}

function row(name, detail, ...atTheRight) {
  return h(".row", h(".grow", name, h(".quiet", detail)), atTheRight);
}
