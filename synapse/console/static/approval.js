// A run's question, and the answers to it.

import { button, diff, h } from "./dom.js";
import { call } from "./wire.js";
import { unmasked } from "./words.js";

function describe(action) {
  const who = action.subagent ? "A sub-agent" : "The agent";
  const subject = action.name === "mcp" ? `${action.subject} ${JSON.stringify(action.args.arguments ?? {})}` : action.subject;
  return [
    h("div", `${who} asks to use `, h("strong", action.name), action.outside && h("strong.error", " with no sandbox")),
    action.args.outside_reason && h(".quiet", `Its reason: ${action.args.outside_reason}`),
    action.diff ? diff(unmasked(action.diff.replaceAll("\r\n", "\n"))) : h("pre", unmasked(subject)),
  ];
}

export function approval(session, turnId, { actions, question }, heading) {
  const note = h("input.grow", { placeholder: "If you decline, say what to do instead", ariaLabel: "What to do instead", maxLength: 256 });
  const answer = (kind) => async () => {
    const decisions = actions.map(() => ({ kind, message: (kind === "reject_once" && note.value) || null }));
    await call("turn.approval.resume", { session, expected_turn_id: turnId, decisions, question });
    card.inert = true; // it stays until the daemon's word removes it, so that no other slides under the pointer
    document.querySelector(".composer textarea")?.focus({ preventScroll: true });
  };
  const allow = button(actions.length > 1 ? `Allow all ${actions.length}` : "Allow", answer("allow_once"), ".primary");
  const choices = h(".row", allow, button("Always", answer("allow_always")), button("Decline", answer("reject_once")), note);
  const card = h("section.card.approval", { ariaLabel: "Approval" }, heading, actions.map(describe), choices);
  card.style.pointerEvents = "none"; // a click that was meant for what stood here must not answer this
  setTimeout(() => (card.style.pointerEvents = ""), 500);
  return card;
}
