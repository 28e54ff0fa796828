// What needs me, and what is running? And every session.

import { approval } from "./approval.js";
import { composer } from "./composer.js";
import { badge, button, empty, fill, h, keepFresh, list, select } from "./dom.js";
import { allProjects, call } from "./wire.js";
import { cost, count, folder, line, moment, sessionLink } from "./words.js";

function runRow(run) {
  const facts = line(folder(run.detail.workspace_path), moment(run.created_at_ms), run.usage.cost_usd && cost(run.usage.cost_usd));
  return h("a.row", { href: sessionLink(run.detail.session) }, h("span.grow", run.detail.title), h("span.quiet", facts), badge(run.status));
}

function question({ run, ...asked }) {
  const title = h("a", { href: sessionLink(run.detail.session) }, run.detail.title);
  return approval(run.detail.session, run.run_id, asked, h(".quiet", `${folder(run.detail.workspace_path)} · `, title));
}

const newId = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
const projectChoice = (projects) => select("Project", projects.map((each) => [each.project_id, folder(each.workspace_path)]));

function addProject() {
  const path = h("input.grow", { placeholder: "/path/to/a/project", ariaLabel: "A project's folder" });
  const add = button("Add project", async () => location.reload(await call("project.register", { workspace_path: path.value })));
  return h(".row", path, add);
}

export async function home(page, signal) {
  const [inbox, running, recent, start] = [h("div"), h("div"), h("div"), h("div")];
  fill(page, h("h2", "Needs you"), inbox, h("h2", "Running"), running, h("h2", "New task"), start, h("h2", "Recent"), recent);
  const runs = async (status, limit) => (await call("run.list", { status, limit, detailed: true })).runs;
  const cards = new Map(); // kept, so that a new question does not wipe what is being typed into another
  const card = (item, key = `${item.run.run_id} ${item.question}`) => cards.get(key) ?? cards.set(key, question(item)).get(key);
  await Promise.all([
    keepFresh(inbox, signal, () => call("inbox.list"), ({ items }) =>
      items.length ? items.toReversed().map((item) => card(item)) : empty("Nothing waits for you."),
    ),
    keepFresh(running, signal, async () => [...(await runs("running", 100)), ...(await runs("queued", 100))], (found) =>
      list(found.map(runRow), "Nothing is running."),
    ),
    keepFresh(recent, signal, () => runs(null, 15), (found) =>
      list(found.filter((run) => run.ended_at_ms).map(runRow), "Finished runs will show here."),
    ),
  ]);
  const projects = await allProjects();
  if (!projects.length) return fill(start, h(".card", h("p.quiet", "First name a folder to work in."), addProject()));
  const project = projectChoice(projects);
  const newSession = () => ({ project_id: project.value, thread_id: newId() });
  fill(start, composer({ chooseSession: newSession, draftKey: "new", extra: project, onSent: (session) => (location.hash = sessionLink(session)) }).element);
}

export async function sessions(page) {
  const projects = await allProjects();
  const [project, found] = [projectChoice(projects), h("div")];
  const search = h("input.grow", { type: "search", placeholder: "Search titles", ariaLabel: "Search", maxLength: 200 });
  const row = (item) => {
    const href = sessionLink({ project_id: project.value, thread_id: item.thread_id });
    const facts = line(count(item.turns, "turn"), item.usage.cost_usd && cost(item.usage.cost_usd), moment(item.updated_at));
    return h("a.row", { href }, h("span.grow", item.title), item.worktree && badge("worktree"), h("span.quiet", facts));
  };
  const look = async (earlier = [], offset = 0) => {
    const asked = { project_id: project.value, text: search.value, offset };
    const { items, next_offset } = await call("session.search", asked);
    if (asked.text !== search.value || asked.project_id !== project.value) return;
    const all = [...earlier, ...items];
    fill(found, list(all.map(row), "No sessions here."), next_offset && button("Show more", () => look(all, next_offset)));
  };
  project.onchange = search.oninput = () => look();
  fill(page, h("h1", "Sessions"), projects.length && h("p.row", project, search), found, h("h2", "Another project"), addProject());
  if (projects.length) await look();
}
