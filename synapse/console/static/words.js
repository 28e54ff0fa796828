// Figures and places, as people read them.

export const number = (value) => new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format(value);
export const cost = (usd) => (usd === null ? "cost unknown" : `$${usd.toFixed(usd > 0 && usd < 0.1 ? 3 : 2)}`);
export const count = (value, noun) => `${value} ${noun}${value === 1 ? "" : "s"}`;
export const folder = (path) => path.split(/[\\/]/).at(-1);
export const line = (...facts) => facts.filter(Boolean).join(" · ");

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 100_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 6_000_000 ? `${Math.round(ms / 60_000)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

export function moment(time, timeZone) {
  return new Date(time).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", timeZone });
}

export const sessionLink = (session) => `#/session/${session.project_id}/${encodeURIComponent(session.thread_id)}`;
export const runLink = (projectId, runId) => `#/run/${projectId}/${runId}`;

/** Direction overrides and control characters could disguise a command. */
export const unmasked = (text) => text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`);
