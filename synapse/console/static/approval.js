// The card on which a run asks for an approval, and the user answers.

import { button, diff, h } from "./dom.js";
import { revealInvisible } from "./format.js";
import { call } from "./wire.js";

// A new card ignores the pointer for this long, so that a click meant for what stood there before cannot answer it.
const CLICK_DELAY_MS = 500;

export function approvalCard(session, turnId, { actions, question }, heading) {
  const note = h("input.grow", {
    placeholder: "If you decline, say what to do instead",
    ariaLabel: "What to do instead",
    maxLength: 256,
  });

  async function answer(kind, message = null) {
    const decisions = actions.map(() => ({ kind, message }));
    await call("turn.approval.resume", { session, expected_turn_id: turnId, decisions, question });
    // The card stays until the daemon reports the answer, so that no other card slides under the pointer.
    card.inert = true;
    document.querySelector(".composer textarea")?.focus({ preventScroll: true });
  }

  const allowLabel = actions.length > 1 ? `Allow all ${actions.length}` : "Allow";
  const choices = h(
    ".row",
    button(allowLabel, () => answer("allow_once"), ".primary"),
    button("Always", () => answer("allow_always")),
    button("Decline", () => answer("reject_once", note.value || null)),
    note,
  );
  const card = h("section.card.approval", { ariaLabel: "Approval" }, heading, actions.map(describe), choices);
  card.style.pointerEvents = "none";
  setTimeout(() => card.style.removeProperty("pointer-events"), CLICK_DELAY_MS);
  return card;
}

function describe(action) {
  const who = action.subagent ? "A sub-agent" : "The agent";
  const warning = action.outside && h("strong.error", " with no sandbox");
  return [
    h("div", `${who} asks to use `, h("strong", action.name), warning),
    action.args.outside_reason && h(".quiet", `Its reason: ${action.args.outside_reason}`),
    details(action),
  ];
}

function details(action) {
  if (action.diff) return diff(revealInvisible(action.diff.replaceAll("\r\n", "\n")));
  let text = action.subject;
  if (action.name === "mcp") text += ` ${JSON.stringify(action.args.arguments ?? {})}`;
  return h("pre", revealInvisible(text));
}
