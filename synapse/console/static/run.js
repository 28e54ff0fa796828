// Where a run's time and tokens went.

import { badge, empty, figures, h, keepFresh } from "./dom.js";
import { call, readTurns } from "./wire.js";
import { cost, duration, line, moment, number, sessionLink } from "./words.js";

const MAX_ROWS = 300;
const KINDS = { model: "Model", tool: "Tools", approval: "Waiting for you", stage: "Set-up and check" };

async function timesOf(run) {
  const times = new Map();
  for (let page = { has_more: true, next_after_sequence: 0 }; page.has_more; ) {
    page = await call("run.events.list", { project_id: run.project_id, run_id: run.run_id, after_sequence: page.next_after_sequence, limit: 64 });
    for (const event of page.events) times.set(event.sequence, event.created_at_ms);
  }
  return times;
}

function spansOf(events, times, end) {
  const [spans, open] = [[], new Map()];
  for (const { kind, payload, turn_sequence } of events.filter((each) => times.has(each.turn_sequence))) {
    const at = times.get(turn_sequence);
    const begin = (key, sort, label) => spans.push(open.set(key, { sort, label, start: at, end }).get(key));
    const finish = (key, facts) => open.has(key) && Object.assign(open.get(key), { end: at }, facts) && open.delete(key);
    if (kind === "model_call_started") begin("model", "model", payload.purpose === "summary" ? "summary" : payload.model);
    if (kind === "usage_updated" && payload.purpose !== "subagent") finish("model", { tokens: payload.last_input + payload.last_output });
    if (kind === "model_retry" || kind === "turn_resumed") finish("model", { label: "a call that failed" });
    if (kind === "tool_started") begin(payload.item_id, "tool", payload.label);
    if (kind === "tool_finished") finish(payload.item_id);
    if (kind === "approval_required") begin("approval", "approval", "approval");
    if (kind === "approval_resolved") finish("approval");
    if (kind === "setup_started" || kind === "check_started") begin("stage", "stage", payload.command);
    if (kind === "setup_finished" || kind === "check_finished") finish("stage");
  }
  return spans;
}

function bar(sort, share, offset = 0) {
  return h(`span.bar.${sort}`, { style: { width: `${share * 100}%`, marginLeft: `min(${offset * 100}%, 100% - 3px)` } });
}

function draw({ run, spans, start, end }) {
  const [whole, usage] = [Math.max(end - start, 1), run.usage];
  const longest = new Set(spans.toSorted((a, b) => b.end - b.start - (a.end - a.start)).slice(0, MAX_ROWS));
  const calls = spans.filter((span) => span.tokens);
  const mostTokens = Math.max(...calls.map((span) => span.tokens));
  const key = Object.entries(KINDS).map(([sort, name]) => {
    const total = spans.reduce((sum, span) => sum + (span.sort === sort) * (span.end - span.start), 0);
    return total > 0 && h("span.row.quiet", h(`span.bar.key.${sort}`), `${name} ${duration(total)}`);
  });
  const row = (span) =>
    h(".span", h("span", { title: span.label }, span.label), h(".track", bar(span.sort, (span.end - span.start) / whole, (span.start - start) / whole)),
      h("span.quiet", line(span.tokens && `${number(span.tokens)} tokens`, duration(span.end - span.start))));
  const column = (span) => h("span.bar", { title: `${span.tokens} tokens`, style: { height: `${(100 * span.tokens) / mostTokens}%` } });
  return [
    h("h1", h("a", { href: sessionLink(run.detail.session) }, run.detail.title)),
    h(".row", badge(run.status), h("span.quiet", line(run.reason, run.detail.model, `${run.mode} mode`, moment(run.created_at_ms)))),
    figures([
      ["Time", duration(whole)],
      ["Tokens in", number(usage.input_tokens)],
      ["Cached", number(usage.cache_tokens)],
      ["Tokens out", number(usage.output_tokens)],
      ["Cost", cost(usage.cost_usd).replace("cost ", "")],
    ]),
    h("h2", spans.length > MAX_ROWS ? `Time: the ${MAX_ROWS} longest of ${spans.length} steps` : "Time"),
    spans.length ? h(".card", h("p.row", key), spans.filter((span) => longest.has(span)).map(row)) : empty("It has not begun."),
    calls.length && [h("h2", "Tokens of each model call"), h(".card", h(".days", { role: "img", ariaLabel: `Up to ${mostTokens}` }, calls.slice(-120).map(column)))],
  ];
}

export function run(page, signal, project_id, run_id) {
  let ended;
  return keepFresh(page, signal, async () => {
    if (ended) return ended;
    const [found] = (await call("run.list", { project_id, id_prefix: run_id, detailed: true })).runs;
    if (!found) throw new Error("There is no such run.");
    await call("session.open", { session: found.detail.session });
    const [times, events] = await Promise.all([timesOf(found), readTurns(found.detail.session, found.detail.cursor, [found.run_id])]);
    const [start, end] = [found.started_at_ms ?? found.created_at_ms, found.ended_at_ms ?? Date.now()];
    const data = { run: found, spans: spansOf(events, times, end), start, end };
    ended = found.ended_at_ms && data;
    return data;
  }, draw);
}
