// Writing a prompt. During a turn it steers that turn instead.

import { button, fill, h, select } from "./dom.js";
import { call } from "./wire.js";

const MODES = [["", "Default mode"], ["read-only", "Read only"], ["ask", "Ask first"], ["workspace", "Workspace"], ["full", "No sandbox"]];

async function upload(session, file) {
  const { ref, chunk_bytes } = await call("attachments.begin", { session, size: file.size, mime: file.type, display_name: file.name.slice(0, 60) });
  for (let offset = 0; offset < file.size; offset += chunk_bytes) {
    const bytes = new Uint8Array(await file.slice(offset, offset + chunk_bytes).arrayBuffer());
    const data_base64 = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
    await call("attachments.append", { ref, expected_offset: offset, data_base64 });
  }
  await call("attachments.finish", { ref, expected_size: file.size, expected_mime: file.type });
  return ref.attachment_id;
}

/** False if the turn has ended meanwhile. */
function steer(session, expected_turn_id, text) {
  const tooLate = ["no_active_turn", "turn_mismatch", "steering_unavailable"];
  return call("turn.steer", { session, expected_turn_id, text }).catch((error) => !tooLate.includes(error.code) && Promise.reject(error));
}

export function composer({ chooseSession, draftKey, extra, onSent = () => {} }) {
  let [files, activeTurn] = [[], null];
  const text = h("textarea", { ariaLabel: "Prompt", rows: 2, value: sessionStorage.getItem(draftKey) ?? "" });
  text.oninput = () => sessionStorage.setItem(draftKey, text.value);
  const [mode, chips] = [select("Mode", MODES), h("span.row")];
  const picker = h("input", { type: "file", accept: "image/*", multiple: true, hidden: true });
  const setFiles = (chosen) => {
    files = chosen;
    fill(chips, files.map((file) => button(`${file.name} ✕`, () => setFiles(files.filter((each) => each !== file)), ".small")));
  };

  const send = button("Send", async () => {
    const [session, written] = [chooseSession(), text.value];
    if (!written.trim() && !files.length) return;
    if (!activeTurn || files.length || !(await steer(session, activeTurn, written))) {
      const attachment_refs = await Promise.all(files.map((file) => upload(session, file)));
      const title = [...written.trim().split("\n")[0]].slice(0, 80).join("") || null;
      await call("turn.submit", { session, text: written, queue: true, mode: mode.value || null, attachment_refs, title });
    }
    text.value = text.value.replace(written, "");
    text.oninput();
    setFiles([]);
    onSent(session);
  }, ".primary");
  const stop = button("Stop", () => call("turn.cancel", { session: chooseSession(), expected_turn_id: activeTurn }).then(() => text.focus()));

  picker.onchange = () => {
    setFiles([...files, ...picker.files]);
    picker.value = "";
  };
  text.onpaste = ({ clipboardData }) => setFiles([...files, ...clipboardData.files]);
  text.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    send.click();
  };
  const setActiveTurn = (turnId) => {
    activeTurn = turnId;
    stop.hidden = !turnId;
    mode.hidden = Boolean(turnId);
    send.textContent = turnId ? "Steer" : "Send";
    text.placeholder = turnId ? "Add to what it is doing…" : "What should the agent do?";
  };
  setActiveTurn(null);
  const tools = h(".row", extra, mode, button("Image", () => picker.click()), picker, chips, h("span.row.last", stop, send));
  const setUsualMode = (name) => (mode.options[0].text = `Default (${name})`);
  return { element: h(".card", text, tools), setActiveTurn, setUsualMode, focus: () => text.focus({ preventScroll: true }) };
}
