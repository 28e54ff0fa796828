// The page of one session. It shows the latest turns and follows them live, and loads earlier ones on request.

import { Composer } from "./composer.js";
import { badge, button, diff, fill, h, isTouchScreen, keepFresh, placeholder, toast } from "./dom.js";
import { cost, joinFacts, plural, runLink, tokens } from "./format.js";
import { Turn } from "./turn.js";
import { call, readTurns, watchSession } from "./wire.js";

const TURNS_PER_PAGE = 12;
const NEAR_THE_END_PX = 120;

export async function sessionPage(page, signal, project_id, thread_id) {
  const session = { project_id, thread_id };
  const { title, worktree, turns, parent_run_id } = await call("session.turns", { session, limit: TURNS_PER_PAGE });
  await call("session.open", { session });

  const isSubagent = Boolean(parent_run_id);
  const statusRow = h(".row");
  const transcript = new Transcript(session, turns);
  const composer = new Composer({ chooseSession: () => session, draftKey: thread_id });
  composer.element.classList.add("composer");
  page.classList.toggle("read-only", isSubagent);
  fill(
    page,
    h("h1", isSubagent ? "Sub-agent" : title),
    statusRow,
    isSubagent && parentNote(project_id, parent_run_id),
    transcript.earlierControl,
    transcript.element,
    worktree && worktreePanel(session, worktree.branch, page),
    composer.element,
  );
  keepEndInView(page, signal);
  if (!isTouchScreen()) composer.focus();

  // The turns that are shown start out empty. The watch replays their events, and then goes on live.
  let activeTurnId = null;
  watchSession(session, turns[0]?.cursor ?? 0, signal, {
    onEvent(event) {
      transcript.apply(event);
      if (event.kind === "activity_started") {
        activeTurnId = event.turn_id;
        composer.setActiveTurn(activeTurnId);
      } else if (event.kind === "activity_stopped" && event.turn_id === activeTurnId) {
        composer.setActiveTurn(null);
      }
    },
    onDeleted() {
      composer.element.replaceWith(placeholder("This session has been deleted."));
    },
  });

  const loadStatus = () => call("session.get", { session });
  await keepFresh(statusRow, signal, loadStatus, (view) => {
    composer.setDefaultMode(view.mode);
    return drawStatus(view);
  });
}

/** The turns that are shown, and the control above them that loads earlier ones. */
class Transcript {
  element = h("div", { role: "log" });
  earlierControl = h("p");
  #session;
  #turnsById = new Map();

  /** `latest` is the list of turns that `session.turns` gave. */
  constructor(session, latest) {
    this.#session = session;
    this.element.append(...latest.map((listed) => this.#makeTurn(listed)));
    this.#offerTurnsBefore(latest[0]?.number);
  }

  apply({ turn_id, kind, payload }) {
    // Only a turn's first event adds it. A turn from before those that are shown may still have later events among
    // theirs, if they were queued while it ran, and such events are ignored.
    const startsTurn = kind === "turn_queued" || kind === "activity_started";
    if (startsTurn && !this.#turnsById.has(turn_id)) this.element.append(this.#makeTurn({ turn_id }));
    this.#turnsById.get(turn_id)?.apply(kind, payload);
  }

  /** Returns the new turn's element. */
  #makeTurn({ turn_id, undone_paths = [] }) {
    const turn = new Turn(this.#session, turn_id, { isUndone: undone_paths.length > 0 });
    this.#turnsById.set(turn_id, turn);
    return turn.element;
  }

  #offerTurnsBefore(number) {
    const hadFocus = this.earlierControl.contains(document.activeElement);
    const load = () => this.#loadTurnsBefore(number);
    fill(this.earlierControl, number > 1 && button(`Show earlier turns (${number - 1})`, load));
    if (hadFocus) this.earlierControl.firstChild?.focus({ preventScroll: true });
  }

  async #loadTurnsBefore(number) {
    const session = this.#session;
    const { turns } = await call("session.turns", { session, before_turn: number, limit: TURNS_PER_PAGE });
    const unseen = turns.filter((listed) => !this.#turnsById.has(listed.turn_id));
    if (unseen.length > 0) {
      const ids = unseen.map((listed) => listed.turn_id);
      const events = await readTurns(session, turns[0].cursor, ids);
      this.element.prepend(...unseen.map((listed) => this.#makeTurn(listed)));
      for (const event of events) this.apply(event);
    }
    this.#offerTurnsBefore(turns[0].number);
  }
}

function parentNote(projectId, parentRunId) {
  const link = h("a", { href: runLink(projectId, parentRunId) }, "its parent");
  return h("p.quiet", "Prompts and approvals go to ", link, ".");
}

function drawStatus(view) {
  let used = tokens(view.context_tokens);
  if (view.context_size) used = `${Math.round((100 * view.context_tokens) / view.context_size)}% full`;
  const facts = joinFacts(view.active_model, view.mode, `context ${used}`, cost(view.usage.cost_usd));
  return [badge(view.status), h("span.quiet", facts)];
}

function worktreePanel(session, branch, page) {
  const changes = h("div");

  function removePanel() {
    panel.remove();
    page.classList.add("worktree-removed"); // This hides each Undo, because the records went with the worktree.
  }

  async function showDiff() {
    const { text, truncated } = await call("worktree.diff", { session });
    const note = truncated && h("p.quiet", "The diff is cut short.");
    fill(changes, text ? diff(text) : placeholder("No changes yet."), note);
  }

  async function apply() {
    const { files, not_applied } = await call("worktree.apply", { session });
    const summary = `Applied ${plural(files, "file")}.`;
    if (not_applied.length > 0) {
      toast(`${summary} The worktree stays for: ${not_applied.join(", ")}`);
    } else {
      toast(summary);
      removePanel();
    }
  }

  async function discard() {
    if (!confirm("Discard the worktree, with all its work?")) return;
    await call("worktree.discard", { session });
    removePanel();
  }

  const heading = h(
    ".row",
    h("span.grow", "Works apart, on ", h("code", branch)),
    button("Diff", showDiff),
    button("Discard", discard),
    button("Apply", apply, ".primary"),
  );
  const panel = h(".card", heading, changes);
  return panel;
}

/** Scrolls to the end whenever the page grows, unless the reader has scrolled up. */
function keepEndInView(page, signal) {
  let previousHeight = 0;
  const observer = new ResizeObserver(() => {
    const wasAtTheEnd = scrollY + innerHeight > previousHeight - NEAR_THE_END_PX;
    if (wasAtTheEnd) scrollTo(0, document.documentElement.scrollHeight);
    previousHeight = document.documentElement.scrollHeight;
  });
  observer.observe(page);
  signal.addEventListener("abort", () => observer.disconnect());
}
