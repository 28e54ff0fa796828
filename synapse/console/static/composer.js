// The box in which the user writes a prompt. While a turn runs, what is sent steers that turn instead.

import { button, fill, h, isTouchScreen, select } from "./dom.js";
import { call } from "./wire.js";

const MODES = [
  ["", "Default mode"],
  ["read-only", "Read only"],
  ["ask", "Ask first"],
  ["workspace", "Workspace"],
  ["full", "No sandbox"],
];
const TOO_LATE_TO_STEER = ["no_active_turn", "turn_mismatch", "steering_unavailable"];
const MAX_TITLE_CHARS = 80;
const MAX_FILE_NAME_CHARS = 60;

export class Composer {
  #chooseSession;
  #draftKey;
  #onSent;
  #activeTurnId = null;
  #files = [];

  #text = h("textarea", { ariaLabel: "Prompt", rows: 2 });
  #mode = select("Mode", MODES);
  #filePicker = h("input", { type: "file", accept: "image/*", multiple: true, hidden: true });
  #fileButtons = h("span.row");
  #sendButton = button("Send", () => this.#send(), ".primary");
  #stopButton = button("Stop", () => this.#stop());

  /**
   * `chooseSession()` gives the session to send to, and `onSent(session)` is called afterwards. Unsent text is kept
   * under `draftKey` for as long as the tab lives. `extraControl` is shown first in the row of controls.
   */
  constructor({ chooseSession, draftKey, extraControl, onSent = () => {} }) {
    this.#chooseSession = chooseSession;
    this.#draftKey = draftKey;
    this.#onSent = onSent;

    this.#text.value = sessionStorage.getItem(draftKey) ?? "";
    this.#text.oninput = () => this.#saveDraft();
    this.#text.onkeydown = (event) => this.#sendOnEnter(event);
    this.#text.onpaste = (event) => this.#setFiles([...this.#files, ...event.clipboardData.files]);
    this.#filePicker.onchange = () => {
      this.#setFiles([...this.#files, ...this.#filePicker.files]);
      this.#filePicker.value = ""; // Choosing the same file again would otherwise be no change.
    };

    const controls = h(
      ".row",
      extraControl,
      this.#mode,
      button("Image", () => this.#filePicker.click()),
      this.#filePicker,
      this.#fileButtons,
      h("span.row.last", this.#stopButton, this.#sendButton),
    );
    this.element = h(".card", this.#text, controls);
    this.setActiveTurn(null);
  }

  /** `turnId` is null when no turn is running. */
  setActiveTurn(turnId) {
    const isRunning = Boolean(turnId);
    this.#activeTurnId = turnId;
    this.#stopButton.hidden = !isRunning;
    this.#mode.hidden = isRunning;
    this.#sendButton.textContent = isRunning ? "Steer" : "Send";
    this.#text.placeholder = isRunning ? "Add to what it is doing…" : "What should the agent do?";
  }

  setDefaultMode(name) {
    this.#mode.options[0].text = `Default (${name})`;
  }

  focus() {
    this.#text.focus({ preventScroll: true });
  }

  #saveDraft() {
    sessionStorage.setItem(this.#draftKey, this.#text.value);
  }

  /** Each file is shown as a button that removes it. */
  #setFiles(files) {
    this.#files = files;
    const remove = (file) => this.#setFiles(this.#files.filter((other) => other !== file));
    const buttons = files.map((file) => button(`${file.name} ✕`, () => remove(file), ".small"));
    fill(this.#fileButtons, buttons);
  }

  /** On a touch screen Enter makes a new line, since there is no Shift+Enter. */
  #sendOnEnter(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || isTouchScreen()) return;
    event.preventDefault();
    this.#sendButton.click();
  }

  async #send() {
    const session = this.#chooseSession();
    const text = this.#text.value;
    const hasFiles = this.#files.length > 0;
    if (!text.trim() && !hasFiles) return;

    // Steering takes no pictures, so a message that has some is queued as a prompt of its own.
    let wasSteered = false;
    if (this.#activeTurnId && !hasFiles) wasSteered = await steer(session, this.#activeTurnId, text);
    if (!wasSteered) await this.#submit(session, text);

    this.#text.value = this.#text.value.replace(text, ""); // Whatever was typed in the meantime stays.
    this.#saveDraft();
    this.#setFiles([]);
    this.#onSent(session);
  }

  async #submit(session, text) {
    const attachment_refs = await Promise.all(this.#files.map((file) => upload(session, file)));
    const mode = this.#mode.value || null;
    await call("turn.submit", { session, text, queue: true, mode, attachment_refs, title: titleOf(text) });
  }

  async #stop() {
    await call("turn.cancel", { session: this.#chooseSession(), expected_turn_id: this.#activeTurnId });
    this.#text.focus();
  }
}

function titleOf(text) {
  const [firstLine] = text.trim().split("\n");
  const characters = Array.from(firstLine); // Slicing the string itself could cut an emoji in half.
  return characters.slice(0, MAX_TITLE_CHARS).join("") || null;
}

/** Returns false if the turn has ended in the meantime. */
async function steer(session, turnId, text) {
  try {
    await call("turn.steer", { session, expected_turn_id: turnId, text });
    return true;
  } catch (error) {
    if (TOO_LATE_TO_STEER.includes(error.code)) return false;
    throw error;
  }
}

/** Sends a file in chunks, and returns its attachment's id. */
async function upload(session, file) {
  const { ref, chunk_bytes } = await call("attachments.begin", {
    session,
    size: file.size,
    mime: file.type,
    display_name: file.name.slice(0, MAX_FILE_NAME_CHARS),
  });
  for (let offset = 0; offset < file.size; offset += chunk_bytes) {
    const data_base64 = await toBase64(file.slice(offset, offset + chunk_bytes));
    await call("attachments.append", { ref, expected_offset: offset, data_base64 });
  }
  await call("attachments.finish", { ref, expected_size: file.size, expected_mime: file.type });
  return ref.attachment_id;
}

async function toBase64(blob) {
  const bytes = new Uint8Array(await blob.arrayBuffer());
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}
