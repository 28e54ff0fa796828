// The page that shows where a run's time and tokens went.
//
// A run is drawn as spans. A span is a model call, a tool call, a wait for an approval, a set-up or a check, from the
// event that starts it to the event that ends it.

import { badge, columnChart, figures, h, keepFresh, placeholder } from "./dom.js";
import { compact, cost, dateAndTime, duration, joinFacts, sessionLink, tokens } from "./format.js";
import { call, readTurns } from "./wire.js";

const MAX_ROWS = 300;
const MAX_COLUMNS = 120;
const CATEGORIES = { model: "Model", tool: "Tools", approval: "Waiting for you", stage: "Set-up and check" };

export function runPage(page, signal, projectId, runId) {
  let timeline;

  async function load() {
    if (!timeline?.run.ended_at_ms) timeline = await loadTimeline(projectId, runId); // An ended run never changes.
    return timeline;
  }

  return keepFresh(page, signal, load, draw);
}

async function loadTimeline(projectId, runId) {
  const { runs } = await call("run.list", { project_id: projectId, id_prefix: runId, detailed: true });
  if (runs.length === 0) throw new Error("There is no such run.");
  const [run] = runs;
  const { session, cursor } = run.detail;
  await call("session.open", { session });
  // The run's timeline has the times but no payloads, and the session's log has the payloads, so we need both.
  const [times, events] = await Promise.all([loadEventTimes(run), readTurns(session, cursor, [run.run_id])]);
  const start = run.started_at_ms ?? run.created_at_ms;
  const end = run.ended_at_ms ?? Date.now();
  return { run, spans: findSpans(events, times, end), start, end };
}

/** Returns the time of each event, by its sequence number within the run. */
async function loadEventTimes({ project_id, run_id }) {
  const times = new Map();
  let after_sequence = 0;
  while (true) {
    const page = await call("run.events.list", { project_id, run_id, after_sequence, limit: 64 });
    for (const event of page.events) times.set(event.sequence, event.created_at_ms);
    if (!page.has_more) return times;
    after_sequence = page.next_after_sequence;
  }
}

/** A span that no event has ended lasts until `runEnd`. */
function findSpans(events, times, runEnd) {
  const spans = [];
  const openSpans = new Map(); // A tool call's key is its id. Any other span's key is its category.

  function begin(key, time, category, label) {
    const span = { category, label, start: time, end: runEnd };
    spans.push(span);
    openSpans.set(key, span);
  }

  function finish(key, time, furtherFields) {
    const span = openSpans.get(key);
    if (span) Object.assign(span, { end: time }, furtherFields);
    openSpans.delete(key);
  }

  for (const { kind, payload, turn_sequence } of events) {
    if (!times.has(turn_sequence)) continue;
    const time = times.get(turn_sequence);
    switch (kind) {
      case "model_call_started":
        begin("model", time, "model", payload.purpose === "summary" ? "summary" : payload.model);
        break;
      case "usage_updated":
        if (payload.purpose !== "subagent") finish("model", time, { tokens: payload.last_input + payload.last_output });
        break;
      case "model_retry":
      case "turn_resumed":
        finish("model", time, { label: "a call that failed" });
        break;
      case "tool_started":
        begin(payload.item_id, time, "tool", payload.label);
        break;
      case "tool_finished":
        finish(payload.item_id, time);
        break;
      case "approval_required":
        begin("approval", time, "approval", "approval");
        break;
      case "approval_resolved":
        finish("approval", time);
        break;
      case "setup_started":
      case "check_started":
        begin("stage", time, "stage", payload.command);
        break;
      case "setup_finished":
      case "check_finished":
        finish("stage", time);
        break;
    }
  }
  return spans;
}

function lengthOf(span) {
  return span.end - span.start;
}

function draw({ run, spans, start, end }) {
  const { detail, usage } = run;
  const runMs = Math.max(end - start, 1);
  const facts = joinFacts(run.reason, detail.model, `${run.mode} mode`, dateAndTime(run.created_at_ms));
  return [
    h("h1", h("a", { href: sessionLink(detail.session) }, detail.title)),
    h(".row", badge(run.status), h("span.quiet", facts)),
    figures([
      ["Time", duration(runMs)],
      ["Tokens in", compact(usage.input_tokens)],
      ["Cached", compact(usage.cache_tokens)],
      ["Tokens out", compact(usage.output_tokens)],
      ["Cost", usage.cost_usd === null ? "unknown" : cost(usage.cost_usd)],
    ]),
    h("h2", spans.length > MAX_ROWS ? `Time: the ${MAX_ROWS} longest of ${spans.length} steps` : "Time"),
    timeChart(spans, start, runMs),
    tokenChart(spans),
  ];
}

function timeChart(spans, runStart, runMs) {
  if (spans.length === 0) return placeholder("It has not begun.");
  const longestFirst = spans.toSorted((a, b) => lengthOf(b) - lengthOf(a));
  const shown = new Set(longestFirst.slice(0, MAX_ROWS));
  const rows = spans.filter((span) => shown.has(span)).map((span) => spanRow(span, runStart, runMs));
  return h(".card", legend(spans), rows);
}

/** Names each colour, with the total time of its spans. */
function legend(spans) {
  const entries = [];
  for (const [category, name] of Object.entries(CATEGORIES)) {
    const own = spans.filter((span) => span.category === category);
    const totalMs = own.reduce((sum, span) => sum + lengthOf(span), 0);
    if (totalMs > 0) entries.push(h("span.row.quiet", h(`span.bar.key.${category}`), `${name} ${duration(totalMs)}`));
  }
  return h("p.row", entries);
}

function spanRow(span, runStart, runMs) {
  const percent = (ms) => `${(100 * ms) / runMs}%`;
  const style = {
    width: percent(lengthOf(span)),
    marginLeft: `min(${percent(span.start - runStart)}, 100% - 3px)`, // A span at the very end still shows.
  };
  return h(
    ".span",
    h("span", { title: span.label }, span.label),
    h(".track", h(`span.bar.${span.category}`, { style })),
    h("span.quiet", joinFacts(span.tokens && tokens(span.tokens), duration(lengthOf(span)))),
  );
}

function tokenChart(spans) {
  const counts = spans.map((span) => span.tokens).filter(Boolean);
  if (counts.length === 0) return null;
  const most = Math.max(...counts);
  const columns = counts.slice(-MAX_COLUMNS).map((count) => [count, `${count} tokens`]);
  return [h("h2", "Tokens of each model call"), h(".card", columnChart(`Up to ${most}`, columns, most))];
}
