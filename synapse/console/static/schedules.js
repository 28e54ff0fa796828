// The page that lists the schedules, each with what came of its latest slots, and adds new ones.

import { badge, button, fill, h, keepFresh, placeholder, projectSelect } from "./dom.js";
import { dateAndTime, folderName, joinFacts, runLink } from "./format.js";
import { allProjects, call } from "./wire.js";

const MAX_SCHEDULES = 100;

export async function schedulesPage(page, signal) {
  const projects = await allProjects();
  const projectNames = new Map(projects.map((project) => [project.project_id, folderName(project.workspace_path)]));
  const cards = h("div");
  fill(page, h("h1", "Schedules"), cards, projects.length > 0 && [h("h2", "New schedule"), newScheduleForm(projects)]);

  function draw({ schedules, next_offset }, refresh) {
    if (schedules.length === 0) return placeholder("No schedules. One starts a run by itself, say every night.");
    const shown = schedules.map((schedule) => scheduleCard(schedule, projectNames.get(schedule.project_id), refresh));
    if (next_offset) {
      const command = h("code", "synapse schedule");
      shown.push(h("p.quiet", `These are the first ${MAX_SCHEDULES}. `, command, " lists them all."));
    }
    return shown;
  }

  await keepFresh(cards, signal, () => call("schedule.list", { limit: MAX_SCHEDULES }), draw);
}

function scheduleCard(schedule, projectName, refresh) {
  const { project_id, schedule_id, title, cron, zone, paused, slots } = schedule;

  async function change(method, furtherParams) {
    await call(method, { project_id, schedule_id, ...furtherParams });
    await refresh();
  }

  async function remove() {
    if (confirm(`Remove “${title}”?`)) await change("schedule.remove");
  }

  const buttons = h(
    "span.row.last",
    button("Run now", () => change("schedule.run"), ".small"),
    button(paused ? "Resume" : "Pause", () => change("schedule.pause", { paused: !paused }), ".small"),
    button("Remove", remove, ".small"),
  );
  const badges = slots.map((slot) => slotBadge(schedule, slot));
  const next = paused ? "paused" : `next ${dateAndTime(schedule.next_ms[0], zone)}`;
  const latestProblem = slots[0]?.detail;
  return h(
    ".card",
    h("strong", title),
    h(".quiet", h("code", cron), ` · ${joinFacts(zone, projectName, next)}`),
    h(".row", badges, buttons),
    latestProblem && h("p.error", latestProblem),
  );
}

/** A slot that has a run links to it and shows its status. Any other shows why it has none. */
function slotBadge(schedule, { at_ms, outcome, run_id, status, detail }) {
  const title = joinFacts(dateAndTime(at_ms, schedule.zone), detail);
  if (!status) return h("span", { title }, badge(outcome));
  return h("a", { title, href: runLink(schedule.project_id, run_id) }, badge(status));
}

function newScheduleForm(projects) {
  const prompt = h("textarea", { ariaLabel: "Prompt", placeholder: "What should it do each time?" });
  const project = projectSelect(projects);
  const cron = h("input", { ariaLabel: "Cron expression", value: "0 3 * * *", size: 12 });
  const check = h("input.grow", { ariaLabel: "Check", placeholder: "Check, such as make test" });
  const worktree = h("input", { type: "checkbox", checked: true });

  async function add() {
    const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
    const run = {
      project_id: project.value,
      prompt: prompt.value,
      until: check.value || null,
      worktree: worktree.checked,
    };
    await call("schedule.add", { cron: cron.value, zone, run });
    prompt.value = "";
  }

  const worktreeLabel = h("label.row.quiet", worktree, "In a worktree");
  return h(".card", prompt, h(".row", project, cron, check, worktreeLabel, button("Add", add, ".primary")));
}
