// A live conversation. It starts with the latest turns, and loads earlier ones on request.

import { composer } from "./composer.js";
import { badge, button, diff, empty, fill, h, keepFresh, toast } from "./dom.js";
import { Turn } from "./turn.js";
import { call, readTurns, watchSession } from "./wire.js";
import { cost, count, line, number, runLink } from "./words.js";

const PAGE = 12;

function worktreePanel(session, { branch }) {
  const changes = h("div");
  const close = () => {
    panel.parentElement.classList.add("apart-no-more"); // its turns' records went with the worktree
    panel.remove();
  };
  const show = button("Diff", async () => {
    const { text, truncated } = await call("worktree.diff", { session });
    fill(changes, text ? diff(text) : empty("No changes yet."), truncated && h("p.quiet", "The diff is cut short."));
  });
  const apply = button("Apply", async () => {
    const { files, not_applied } = await call("worktree.apply", { session });
    toast(`Applied ${count(files, "file")}.${not_applied.length ? ` The worktree stays for: ${not_applied.join(", ")}` : ""}`);
    if (!not_applied.length) close();
  }, ".primary");
  const discard = button("Discard", async () => {
    if (confirm("Discard the worktree, with all its work?")) close(await call("worktree.discard", { session }));
  });
  const panel = h(".card", h(".row", h("span.grow", "Works apart, on ", h("code", branch)), show, discard, apply), changes);
  return panel;
}

function status(view) {
  const fullness = view.context_size ? `${Math.round((100 * view.context_tokens) / view.context_size)}% full` : `${number(view.context_tokens)} tokens`;
  return [badge(view.status), h("span.quiet", line(view.active_model, view.mode, `context ${fullness}`, cost(view.usage.cost_usd)))];
}

/** Keep the end in view as the page grows, unless the reader has scrolled up. */
function followEnd(element, signal) {
  let height = 0;
  const observer = new ResizeObserver(() => {
    if (scrollY + innerHeight > height - 120) scrollTo(0, document.documentElement.scrollHeight);
    height = document.documentElement.scrollHeight;
  });
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}

export async function session(page, signal, project_id, thread_id) {
  const ref = { project_id, thread_id };
  const { title, worktree, turns: latest, parent_run_id } = await call("session.turns", { session: ref, limit: PAGE });
  await call("session.open", { session: ref });
  const [turns, conversation, facts, earlier] = [new Map(), h("div", { role: "log" }), h(".row"), h("p")];
  const input = composer({ chooseSession: () => ref, draftKey: thread_id });
  const turnOf = ({ turn_id, undone_paths }) => turns.set(turn_id, new Turn(ref, turn_id, undone_paths)).get(turn_id);

  const offerEarlier = (before_turn) => {
    const load = async () => {
      const places = (await call("session.turns", { session: ref, before_turn, limit: PAGE })).turns;
      const unseen = places.filter((each) => !turns.has(each.turn_id));
      const events = unseen.length ? await readTurns(ref, places[0].cursor, unseen.map((each) => each.turn_id)) : [];
      conversation.prepend(...unseen.map((each) => turnOf(each).element));
      for (const { turn_id, kind, payload } of events) turns.get(turn_id)[kind]?.(payload);
      offerEarlier(places[0].number);
    };
    const hadFocus = earlier.contains(document.activeElement);
    fill(earlier, before_turn > 1 && button(`Show earlier turns (${before_turn - 1})`, load));
    if (hadFocus) earlier.firstChild?.focus({ preventScroll: true });
  };
  offerEarlier(latest[0]?.number);

  input.element.classList.add("composer");
  page.classList.toggle("read-only", Boolean(parent_run_id));
  const parent = parent_run_id && h("p.quiet", "Prompts and approvals go to ", h("a", { href: runLink(project_id, parent_run_id) }, "its parent"), ".");
  fill(page, h("h1", parent ? "Sub-agent" : title), facts, parent, earlier, conversation, worktree && worktreePanel(ref, worktree), input.element);
  conversation.append(...latest.map((each) => turnOf(each).element));
  followEnd(page, signal);
  if (!matchMedia("(pointer: coarse)").matches) input.focus();
  let active = null;
  watchSession(ref, latest[0]?.cursor ?? 0, signal, ({ turn_id, kind, payload }) => {
    // A turn from before the first that is shown may have events after that one was queued.
    if (!turns.has(turn_id) && (kind === "turn_queued" || kind === "activity_started")) conversation.append(turnOf({ turn_id }).element);
    turns.get(turn_id)?.[kind]?.(payload);
    if (kind === "activity_started") input.setActiveTurn((active = turn_id));
    if (kind === "activity_stopped" && turn_id === active) input.setActiveTurn(null);
  }, () => input.element.replaceWith(empty("This session has been deleted.")));
  await keepFresh(facts, signal, () => call("session.get", { session: ref }), (view) => {
    input.setUsualMode(view.mode);
    return status(view);
  });
}
