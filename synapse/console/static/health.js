// Each capability's health, and each resource with its owner.

import { badge, figures, h, keepFresh, list } from "./dom.js";
import { call } from "./wire.js";
import { line } from "./words.js";

function draw({ version, state, capabilities, resources, gauges, nodes }) {
  const entry = (name, detail, ...rest) => h(".row", h(".grow", name, h(".quiet", detail)), ...rest);
  const capability = (each) => entry(each.capability, line(each.detail, each.advice), badge(each.state));
  const resource = (each) => entry(each.name, `After a crash: ${each.recovery}`, h("span.quiet", `owned by ${each.owner}`), badge(each.state));
  const node = (each) => entry(each.name, `Synapse ${each.version}, reaching ${each.projects} project(s)`, h("span.quiet", `${each.runs} of ${each.max_runs} runs`));
  return [
    h(".row", h("h1", "Health"), badge(state), h("span.quiet", `Synapse ${version}`)),
    figures([["Active runs", `${gauges.active_runs}`], ["Waiting for room", `${gauges.sessions_waiting_for_room}`], ["Sessions in memory", `${gauges.loaded_sessions}`]]),
    ...(nodes.length ? [h("h2", "Nodes"), list(nodes.map(node))] : []),
    h("h2", "Capabilities"),
    list(capabilities.map(capability)),
    h("h2", "Resources"),
    list(resources.map(resource)),
  ];
}

export const health = (page, signal) => keepFresh(page, signal, () => call("daemon.diagnose"), draw);
