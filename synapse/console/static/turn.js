// One turn on a session's page. It is built from the turn's events, in the same way for stored ones and live ones.

import { approvalCard } from "./approval.js";
import { badge, button, diff, fill, h, toast } from "./dom.js";
import { compact, cost, duration, joinFacts, plural, runLink, sessionLink, tokens } from "./format.js";
import { Message } from "./message.js";
import { call } from "./wire.js";

const MAX_LIVE_CHARS = 20_000;
const MAX_FILES_IN_TOAST = 5;
const PICTURE_CHUNK_BYTES = 262_143; // This is a multiple of three, so that the chunks can be joined as base64.

export class Turn {
  element = h("article.turn");
  #session;
  #id;
  #isUndone;
  #messagesById = new Map();
  #toolCallsById = new Map();
  #stage; // This shows the latest set-up or check.
  #plan = h("ol.card.plan", { ariaLabel: "Plan" });
  #openControls; // These are the buttons of a queued prompt or of an approval, until they no longer apply.

  constructor(session, id, { isUndone }) {
    this.#session = session;
    this.#id = id;
    this.#isUndone = isUndone;
  }

  /** Shows one event. A kind that is not listed here changes nothing. */
  apply(kind, payload) {
    switch (kind) {
      case "turn_queued":
        return this.#showQueuedPrompt(payload);
      case "activity_started":
        return fill(this.element); // This removes the queued prompt, and `user_message` brings it again.
      case "user_message":
        return this.#showPrompt(payload);

      case "answer_delta":
        return this.#answer(payload.message_id).append(payload.text);
      case "answer_completed":
        return this.#completeAnswer(payload);
      case "reasoning_delta":
        return this.#reasoning(payload.message_id).append(payload.text);
      case "reasoning_completed":
        return this.#reasoning(payload.message_id).setText(payload.text);
      case "plan_updated":
        return this.#showPlan(payload);

      case "tool_started":
        return this.#startToolCall(payload);
      case "tool_output":
        return this.#toolCallsById.get(payload.item_id).print(payload.text);
      case "tool_finished":
        return this.#toolCallsById.get(payload.item_id).finish(payload);

      case "setup_started":
        return this.#startStage(`set-up: ${payload.command}`);
      case "check_started":
        return this.#startStage(`check: ${payload.command}`);
      case "stage_output":
        return this.#stage.print(payload.text);
      case "setup_finished":
      case "check_finished":
        return this.#stage.finish(payload);

      case "notice":
      case "model_retry":
        return this.#showNotice(payload.text);
      case "turn_resumed":
        return this.#showNotice("The daemon was restarted, and the run goes on.");
      case "context_compacted":
        return this.#showCompaction(payload);

      case "approval_required":
        return this.#askForApproval(payload);
      case "approval_resolved":
        return this.#openControls?.remove();

      case "turn_changes":
        return this.#showChanges(payload);
      case "turn_completed":
      case "turn_failed":
      case "turn_cancelled":
        return this.#showEnding(payload);
    }
  }

  #showQueuedPrompt({ text }) {
    const cancel = () => call("turn.cancel", { session: this.#session, expected_turn_id: this.#id });
    this.#openControls = h("span", " ", badge("queued"), " ", button("Remove", cancel, ".small"));
    this.element.append(h(".prompt", text, this.#openControls));
  }

  #showPrompt({ text, images }) {
    const pictures = images.map((attachment) => picture(this.#session, attachment));
    this.element.append(h(".prompt", text, pictures));
  }

  /** Returns the answer with that id, which it adds at the first mention. */
  #answer(id) {
    if (!this.#messagesById.has(id)) {
      const message = new Message();
      this.#messagesById.set(id, message);
      this.element.append(message.element);
    }
    return this.#messagesById.get(id);
  }

  /** Does the same for reasoning, which is folded away. */
  #reasoning(id) {
    if (!this.#messagesById.has(id)) {
      const message = new Message();
      this.#messagesById.set(id, message);
      this.element.append(h("details.step", h("summary", h("code", "reasoning")), message.element));
    }
    return this.#messagesById.get(id);
  }

  #completeAnswer({ message_id, text, cut_off }) {
    this.#answer(message_id).setText(text);
    if (cut_off) this.#showNotice("Cut off here.");
  }

  /** A turn shows one plan, which moves to the end at each update. */
  #showPlan({ entries }) {
    const items = entries.map((entry) => h(`li.${entry.status}`, entry.content));
    fill(this.#plan, items);
    this.element.append(this.#plan);
  }

  #startToolCall({ item_id, label, subagent_thread_id }) {
    let link;
    if (subagent_thread_id) {
      const href = sessionLink({ project_id: this.#session.project_id, thread_id: subagent_thread_id });
      link = h("a.quiet", { href }, "Open the sub-agent");
    }
    const panel = new OutputPanel(label, link);
    this.#toolCallsById.set(item_id, panel);
    this.element.append(panel.element);
  }

  #startStage(label) {
    this.#stage = new OutputPanel(label);
    this.element.append(this.#stage.element);
  }

  #showNotice(text) {
    this.element.append(h("p.quiet", text));
  }

  #showCompaction({ tokens_before, tokens_after }) {
    this.#showNotice(`The context was compacted from ${compact(tokens_before)} to ${tokens(tokens_after)}.`);
  }

  #askForApproval(payload) {
    this.#openControls = approvalCard(this.#session, this.#id, payload);
    this.element.append(this.#openControls);
  }

  #showChanges({ changes, total }) {
    const undo = this.#isUndone ? badge("undone") : this.#undoButton();
    const heading = h(".row", h("strong.grow", `${plural(total, "file")} changed`), undo);
    this.element.append(h(".card", heading, changes.map(changeRow)));
  }

  #undoButton() {
    const undo = async () => {
      const { files, reverted_total } = await call("workspace.revert", { session: this.#session, turn_id: this.#id });
      const leftAlone = files.filter((file) => file.reason).slice(0, MAX_FILES_IN_TOAST);
      const notes = leftAlone.map((file) => `Left ${file.path} alone: ${file.reason}.`);
      toast([`Put back ${plural(reverted_total, "file")}.`, ...notes].join("\n"));
      if (reverted_total > 0) element.replaceWith(badge("undone"));
    };
    const element = button("Undo", undo, ".small.undo");
    return element;
  }

  #showEnding({ status, error, elapsed_s, input_tokens, output_tokens, cost_usd }) {
    this.#openControls?.remove();
    if (error) this.element.append(h("p.error", error));
    const facts = joinFacts(duration(elapsed_s * 1000), tokens(input_tokens + output_tokens), cost(cost_usd));
    const links = h(
      "span.row.last",
      h("a.quiet", { href: runLink(this.#session.project_id, this.#id) }, "Timeline"),
      button("Fork here", () => this.#fork(), ".small"),
    );
    this.element.append(h(".row.ending", badge(status), h("span.quiet.grow", facts), links));
  }

  async #fork() {
    const { session } = await call("session.fork", { source: this.#session, through_turn: this.#id });
    location.hash = sessionLink(session);
  }
}

/** A tool call, a set-up or a check. It unfolds while output arrives, and at its end stays open only for a diff. */
class OutputPanel {
  #output = h("pre", { tabIndex: 0 });
  #badge = badge("running");

  constructor(label, link) {
    this.element = h("details.step", h("summary", h("code", label), this.#badge), link, this.#output);
  }

  print(text) {
    this.element.open = true;
    this.#output.textContent = (this.#output.textContent + text).slice(-MAX_LIVE_CHARS);
    this.#output.scrollTop = this.#output.scrollHeight;
  }

  finish(result) {
    if (result.status === "completed" || result.status === "succeeded") this.#badge.remove();
    else this.#badge.replaceWith(badge(result.status));

    if (result.diff) this.#output.replaceWith(diff(result.diff));
    else fill(this.#output, result.output);
    this.element.open = Boolean(result.diff);
  }
}

function changeRow({ path, status, insertions, deletions }) {
  return h(".row", h("code.grow", path), h("span.quiet", `${status} +${insertions} −${deletions}`));
}

/** Returns an image at once, and loads it in the background. If that fails, the image stays empty. */
function picture(session, { attachment_id, mime, name }) {
  const image = h("img");
  readAttachment({ session, attachment_id })
    .then((base64) => {
      image.alt = name;
      image.src = `data:${mime};base64,${base64}`;
    })
    .catch(() => {});
  return image;
}

async function readAttachment(ref) {
  let base64 = "";
  let offset = 0;
  while (true) {
    const chunk = await call("attachments.read", { ref, offset, limit: PICTURE_CHUNK_BYTES });
    base64 += chunk.data_base64;
    if (chunk.eof) return base64;
    offset = chunk.next_offset;
  }
}
