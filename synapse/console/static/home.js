// The two overviews. Home shows what needs the user and what is running, and Sessions lists a project's sessions.

import { approvalCard } from "./approval.js";
import { Composer } from "./composer.js";
import { badge, button, fill, h, keepFresh, list, placeholder, projectSelect } from "./dom.js";
import { cost, dateAndTime, folderName, joinFacts, plural, sessionLink } from "./format.js";
import { allProjects, call } from "./wire.js";

const MAX_ACTIVE_RUNS = 100;
const MAX_RECENT_RUNS = 15;

export async function homePage(page, signal) {
  const inbox = h("div");
  const running = h("div");
  const newTask = h("div");
  const recent = h("div");
  fill(
    page,
    [h("h2", "Needs you"), inbox],
    [h("h2", "Running"), running],
    [h("h2", "New task"), newTask],
    [h("h2", "Recent"), recent],
  );
  await Promise.all([showInbox(inbox, signal), showRunning(running, signal), showRecent(recent, signal)]);
  fill(newTask, newTaskForm(await allProjects()));
}

function showInbox(target, signal) {
  // Each card is made only once, so that a new question does not wipe what is being typed into another.
  const cards = new Map();

  function cardFor(item) {
    const key = `${item.run.run_id} ${item.question}`;
    if (!cards.has(key)) cards.set(key, inboxCard(item));
    return cards.get(key);
  }

  function draw({ items }) {
    return items.length ? items.toReversed().map(cardFor) : placeholder("Nothing waits for you.");
  }

  return keepFresh(target, signal, () => call("inbox.list"), draw);
}

function inboxCard({ run, actions, question }) {
  const { session, title, workspace_path } = run.detail;
  const heading = h(".quiet", `${folderName(workspace_path)} · `, h("a", { href: sessionLink(session) }, title));
  return approvalCard(session, run.run_id, { actions, question }, heading);
}

function showRunning(target, signal) {
  async function load() {
    const running = await listRuns("running", MAX_ACTIVE_RUNS);
    const queued = await listRuns("queued", MAX_ACTIVE_RUNS);
    return [...running, ...queued];
  }

  return keepFresh(target, signal, load, (runs) => list(runs.map(runRow), "Nothing is running."));
}

function showRecent(target, signal) {
  function draw(runs) {
    const ended = runs.filter((run) => run.ended_at_ms);
    return list(ended.map(runRow), "Finished runs will show here.");
  }

  return keepFresh(target, signal, () => listRuns(null, MAX_RECENT_RUNS), draw);
}

async function listRuns(status, limit) {
  const { runs } = await call("run.list", { status, limit, detailed: true });
  return runs;
}

function runRow({ detail, usage, status, created_at_ms }) {
  const facts = joinFacts(folderName(detail.workspace_path), dateAndTime(created_at_ms), costIfAny(usage));
  const href = sessionLink(detail.session);
  return h("a.row", { href }, h("span.grow", detail.title), h("span.quiet", facts), badge(status));
}

function costIfAny(usage) {
  return usage.cost_usd ? cost(usage.cost_usd) : null;
}

function newTaskForm(projects) {
  if (projects.length === 0) {
    return h(".card", h("p.quiet", "First name a folder to work in."), addProjectForm());
  }
  const project = projectSelect(projects);
  const composer = new Composer({
    chooseSession: () => ({ project_id: project.value, thread_id: randomId() }),
    draftKey: "new",
    extraControl: project,
    onSent(session) {
      location.hash = sessionLink(session);
    },
  });
  return composer.element;
}

/** `crypto.randomUUID` would not do, because a page that comes over plain HTTP from another host lacks it. */
function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function addProjectForm() {
  const path = h("input.grow", { placeholder: "/path/to/a/project", ariaLabel: "A project's folder" });

  async function add() {
    await call("project.register", { workspace_path: path.value });
    location.reload();
  }

  return h(".row", path, button("Add project", add));
}

export async function sessionsPage(page) {
  const projects = await allProjects();
  const hasProjects = projects.length > 0;
  const project = projectSelect(projects);
  const search = h("input.grow", { type: "search", placeholder: "Search titles", ariaLabel: "Search", maxLength: 200 });
  const results = h("div");

  async function showResults(alreadyShown = [], offset = 0) {
    const project_id = project.value;
    const text = search.value;
    const { items, next_offset } = await call("session.search", { project_id, text, offset });
    if (project_id !== project.value || text !== search.value) return; // A newer search is on its way.
    const sessions = [...alreadyShown, ...items];
    const rows = sessions.map((session) => sessionRow(project_id, session));
    const more = next_offset && button("Show more", () => showResults(sessions, next_offset));
    fill(results, list(rows, "No sessions here."), more);
  }

  project.onchange = () => showResults();
  search.oninput = () => showResults();
  fill(
    page,
    h("h1", "Sessions"),
    hasProjects && h("p.row", project, search),
    results,
    h("h2", "Another project"),
    addProjectForm(),
  );
  if (hasProjects) await showResults();
}

function sessionRow(project_id, { thread_id, title, turns, usage, updated_at, worktree }) {
  const href = sessionLink({ project_id, thread_id });
  const facts = joinFacts(plural(turns, "turn"), costIfAny(usage), dateAndTime(updated_at));
  return h("a.row", { href }, h("span.grow", title), worktree && badge("worktree"), h("span.quiet", facts));
}
