// Turns figures, times and ids into the text and the links that the pages show.

const SECOND_MS = 1000;
const MINUTE_MS = 60 * SECOND_MS;
const HOUR_MS = 60 * MINUTE_MS;
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** Shortens a number, so that 12345 reads "12.3K". */
export function compact(value) {
  return COMPACT.format(value);
}

export function tokens(value) {
  return `${compact(value)} tokens`;
}

/** The cost is null if the model has no known price. */
export function cost(usd) {
  if (usd === null) return "cost unknown";
  const decimals = usd > 0 && usd < 0.1 ? 3 : 2;
  return `$${usd.toFixed(decimals)}`;
}

export function plural(count, noun) {
  return count === 1 ? `1 ${noun}` : `${count} ${noun}s`;
}

export function duration(ms) {
  if (ms < SECOND_MS) return `${Math.round(ms)} ms`;
  if (ms < 100 * SECOND_MS) return `${(ms / SECOND_MS).toFixed(1)} s`;
  if (ms < 100 * MINUTE_MS) return `${Math.round(ms / MINUTE_MS)} min`;
  return `${(ms / HOUR_MS).toFixed(1)} h`;
}

/** Without a time zone, the browser's own is used. */
export function dateAndTime(time, timeZone) {
  const options = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", timeZone };
  return new Date(time).toLocaleString([], options);
}

export function folderName(path) {
  return path.split(/[\\/]/).at(-1);
}

/** Puts short facts on one line, and leaves out the falsy ones. */
export function joinFacts(...facts) {
  return facts.filter(Boolean).join(" · ");
}

/** Spells out control characters and direction overrides, because they could disguise a command. */
export function revealInvisible(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}

export function sessionLink(session) {
  return `#/session/${session.project_id}/${encodeURIComponent(session.thread_id)}`;
}

export function runLink(projectId, runId) {
  return `#/run/${projectId}/${runId}`;
}
