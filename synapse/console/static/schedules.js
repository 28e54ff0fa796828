// Schedules, and what came of their slots.

import { badge, button, empty, fill, h, keepFresh, select } from "./dom.js";
import { allProjects, call } from "./wire.js";
import { folder, line, moment, runLink } from "./words.js";

function card(schedule, project, refresh) {
  const { project_id, schedule_id, paused } = schedule;
  const act = (method, more) => async () => refresh(await call(method, { project_id, schedule_id, ...more }));
  const slot = ({ at_ms, outcome, run_id, status, detail }) => {
    const title = line(moment(at_ms, schedule.zone), detail);
    return h(status ? "a" : "span", { title, href: runLink(project_id, run_id) }, badge(status ?? outcome));
  };
  const next = paused ? "paused" : `next ${moment(schedule.next_ms[0], schedule.zone)}`;
  return h(".card",
    h("strong", schedule.title),
    h(".quiet", h("code", schedule.cron), ` · ${line(schedule.zone, project, next)}`),
    h(".row", schedule.slots.map(slot), h("span.row.last",
      button("Run now", act("schedule.run"), ".small"),
      button(paused ? "Resume" : "Pause", act("schedule.pause", { paused: !paused }), ".small"),
      button("Remove", () => confirm(`Remove “${schedule.title}”?`) && act("schedule.remove")(), ".small"))),
    schedule.slots[0]?.detail && h("p.error", schedule.slots[0].detail));
}

function form(projects) {
  const prompt = h("textarea", { ariaLabel: "Prompt", placeholder: "What should it do each time?" });
  const project = select("Project", projects.map((each) => [each.project_id, folder(each.workspace_path)]));
  const cron = h("input", { ariaLabel: "Cron expression", value: "0 3 * * *", size: 12 });
  const until = h("input.grow", { ariaLabel: "Check", placeholder: "Check, such as make test" });
  const worktree = h("input", { type: "checkbox", checked: true });
  const add = button("Add", async () => {
    const run = { project_id: project.value, prompt: prompt.value, until: until.value || null, worktree: worktree.checked };
    await call("schedule.add", { cron: cron.value, zone: Intl.DateTimeFormat().resolvedOptions().timeZone, run });
    prompt.value = "";
  }, ".primary");
  return h(".card", prompt, h(".row", project, cron, until, h("label.row.quiet", worktree, "In a worktree"), add));
}

export async function schedules(page, signal) {
  const [projects, cards] = [await allProjects(), h("div")];
  const names = new Map(projects.map((each) => [each.project_id, folder(each.workspace_path)]));
  fill(page, h("h1", "Schedules"), cards, projects.length && [h("h2", "New schedule"), form(projects)]);
  await keepFresh(cards, signal, () => call("schedule.list", { limit: 100 }), (found, refresh) => [
    found.schedules.map((each) => card(each, names.get(each.project_id), refresh)),
    !found.schedules.length && empty("No schedules. One starts a run by itself, say every night."),
    found.next_offset && h("p.quiet", "These are the first 100. ", h("code", "synapse schedule"), " lists them all."),
  ]);
}
