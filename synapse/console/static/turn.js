// One turn of a conversation. Each kind of event has a method of its name.

import { approval } from "./approval.js";
import { badge, button, diff, fill, h, toast } from "./dom.js";
import { Message } from "./message.js";
import { call } from "./wire.js";
import { cost, count, duration, line, number, runLink, sessionLink } from "./words.js";

const MAX_LIVE_CHARS = 20_000;

class Step {
  output = h("pre", { tabIndex: 0 });
  #state = badge("running");

  constructor(label, ...more) {
    this.element = h("details.step", h("summary", h("code", label), this.#state), ...more, this.output);
  }

  print(text) {
    this.element.open = true;
    this.output.textContent = (this.output.textContent + text).slice(-MAX_LIVE_CHARS);
    this.output.scrollTop = this.output.scrollHeight;
  }

  finish({ status, output, diff: changes }) {
    this.#state.replaceWith(...(["completed", "succeeded"].includes(status) ? [] : [badge(status)]));
    this.output.replaceWith(changes ? diff(changes) : fill(this.output, output));
    this.element.open = Boolean(changes);
  }
}

async function picture(session, { attachment_id, mime, name }, image) {
  let data = "";
  for (let chunk = { next_offset: 0 }; !chunk.eof; data += chunk.data_base64) {
    // A multiple of three bytes, so that the parts join as base64.
    chunk = await call("attachments.read", { ref: { session, attachment_id }, offset: chunk.next_offset, limit: 262_143 });
  }
  Object.assign(image, { alt: name, src: `data:${mime};base64,${data}` });
}

export class Turn {
  element = h("article.turn");
  #parts = new Map(); // messages and steps, by id
  #plan = h("ol.card.plan", { ariaLabel: "Plan" });
  #question;

  constructor(session, id, undonePaths = []) {
    Object.assign(this, { session, id, undonePaths });
  }

  #add(element) {
    return this.element.appendChild(element);
  }

  #message(id, place = (element) => element) {
    if (!this.#parts.has(id)) this.#add(place(this.#parts.set(id, new Message()).get(id).element));
    return this.#parts.get(id);
  }

  #thought(id) {
    return this.#message(id, (element) => h("details.step", h("summary", h("code", "reasoning")), element));
  }

  #step(id, ...description) {
    this.#add(this.#parts.set(id, new Step(...description)).get(id).element);
  }

  turn_queued({ text }) {
    const cancel = button("Remove", () => call("turn.cancel", { session: this.session, expected_turn_id: this.id }), ".small");
    this.#add(h(".prompt", text, (this.#question = h("span", " ", badge("queued"), " ", cancel))));
  }

  activity_started() {
    fill(this.element);
  }

  user_message({ text, images }) {
    const prompt = this.#add(h(".prompt", text));
    for (const each of images) picture(this.session, each, prompt.appendChild(h("img"))).catch(() => {});
  }

  answer_delta({ text, message_id }) {
    this.#message(message_id).show(this.#message(message_id).text + text);
  }

  answer_completed({ text, message_id, cut_off }) {
    this.#message(message_id).show(text);
    if (cut_off) this.notice({ text: "Cut off here." });
  }

  reasoning_delta({ text, message_id }) {
    this.#thought(message_id).show(this.#thought(message_id).text + text);
  }

  reasoning_completed({ text, message_id }) {
    this.#thought(message_id).show(text);
  }

  tool_started({ item_id, label, subagent_thread_id: thread_id }) {
    this.#step(item_id, label, thread_id && h("a.quiet", { href: sessionLink({ ...this.session, thread_id }) }, "Open the sub-agent"));
  }

  tool_output({ item_id = "stage", text }) {
    this.#parts.get(item_id).print(text);
  }

  tool_finished(result) {
    this.#parts.get(result.item_id ?? "stage").finish(result);
  }

  setup_started = ({ command }) => this.#step("stage", `set-up: ${command}`);
  check_started = ({ command }) => this.#step("stage", `check: ${command}`);
  stage_output = this.tool_output;
  setup_finished = this.tool_finished;
  check_finished = this.tool_finished;

  plan_updated({ entries }) {
    this.#add(fill(this.#plan, entries.map((each) => h(`li.${each.status}`, each.content))));
  }

  notice({ text }) {
    this.#add(h("p.quiet", text));
  }

  model_retry = this.notice;
  turn_resumed = () => this.notice({ text: "The daemon was restarted, and the run goes on." });
  context_compacted = ({ tokens_before, tokens_after }) =>
    this.notice({ text: `The context was compacted from ${number(tokens_before)} to ${number(tokens_after)} tokens.` });

  approval_required(asked) {
    this.#question = this.#add(approval(this.session, this.id, asked));
  }

  approval_resolved() {
    this.#question?.remove();
  }

  turn_changes({ changes, total }) {
    const files = changes.map((each) => h(".row", h("code.grow", each.path), h("span.quiet", `${each.status} +${each.insertions} −${each.deletions}`)));
    const undo = button("Undo", async () => {
      const done = await call("workspace.revert", { session: this.session, turn_id: this.id });
      const left = done.files.filter((each) => each.reason).map((each) => `\nLeft ${each.path} alone: ${each.reason}.`);
      toast(`Put back ${count(done.reverted_total, "file")}.${left.slice(0, 5).join("")}`);
      if (done.reverted_total) undo.replaceWith(badge("undone"));
    }, ".small.undo");
    const heading = h(".row", h("strong.grow", `${count(total, "file")} changed`), this.undonePaths.length ? badge("undone") : undo);
    this.#add(h(".card", heading, files));
  }

  turn_completed({ status, error, elapsed_s, input_tokens, output_tokens, cost_usd }) {
    this.#question?.remove();
    const facts = line(duration(elapsed_s * 1000), `${number(input_tokens + output_tokens)} tokens`, cost(cost_usd));
    const fork = button("Fork here", async () => {
      location.hash = sessionLink((await call("session.fork", { source: this.session, through_turn: this.id })).session);
    }, ".small");
    const timeline = h("a.quiet", { href: runLink(this.session.project_id, this.id) }, "Timeline");
    if (error) this.#add(h("p.error", error));
    this.#add(h(".row.ending", badge(status), h("span.quiet.grow", facts), h("span.row.last", timeline, fork)));
  }

  turn_failed = this.turn_completed;
  turn_cancelled = this.turn_completed;
}
