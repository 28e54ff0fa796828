// Builds the elements that all pages share. A string always becomes text here, never markup.

import { folderName } from "./format.js";

const TOAST_MS = 8000;
const REFRESH_MS = 1500;
const MAX_DIFF_LINES = 3000;

/**
 * Makes an element, as in `h("a.row", { href }, "text")`.
 *
 * The selector is a tag and its classes, and the tag is `div` if it is left out. An object of properties may follow.
 * The rest are children, as for `fill`.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    const { style, ...properties } = children.shift();
    Object.assign(element, properties);
    Object.assign(element.style, style);
  }
  return fill(element, ...children);
}

/**
 * Replaces an element's children, and returns the element.
 *
 * Arrays are flattened. Falsy children are left out, so `condition && child` works. A child that is already there
 * stays in its place, and so keeps the focus.
 */
export function fill(element, ...children) {
  const wanted = children.flat(Infinity).filter(Boolean);
  for (const child of Array.from(element.childNodes)) {
    if (!wanted.includes(child)) child.remove();
  }
  let next = element.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else if (next) next.before(child);
    else element.append(child);
  }
  return element;
}

/**
 * Fills `target` with `draw(await load(), refresh)`, now and then periodically until `signal` aborts.
 *
 * It draws again only when the data has changed, so that the focus and any typed text stay.
 */
export async function keepFresh(target, signal, load, draw) {
  let drawnJson;

  async function refresh() {
    const data = await load();
    const json = JSON.stringify(data);
    if (json === drawnJson) return;
    drawnJson = json;
    fill(target, draw(data, refresh));
  }

  await refresh();
  if (signal.aborted) return;
  const timer = setInterval(() => {
    // A failure is ignored, because `app.js` already shows when the daemon is away.
    if (!document.hidden) refresh().catch(() => {});
  }, REFRESH_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
}

export function isTouchScreen() {
  return matchMedia("(pointer: coarse)").matches;
}

/** Shows a message for a few seconds. */
export function toast(text) {
  const message = h("p", text);
  document.querySelector("#toasts").append(message);
  setTimeout(() => message.remove(), TOAST_MS);
}

/** Makes a button that shows its action's failure. It ignores a double click, and any click while the action runs. */
export function button(label, action, classes = "") {
  const element = h(`button${classes}`, { type: "button" }, label);
  element.onclick = async ({ detail: clickCount }) => {
    if (element.ariaDisabled || clickCount > 1) return;
    element.ariaDisabled = "true"; // Setting `disabled` would drop the keyboard's focus.
    try {
      await action();
    } catch (error) {
      toast(error.message);
    }
    element.ariaDisabled = null;
  };
  return element;
}

/** Each option is a pair of its value and its text. */
export function select(label, options) {
  const elements = options.map(([value, text]) => h("option", { value }, text));
  return h("select", { ariaLabel: label }, elements);
}

export function projectSelect(projects) {
  const options = projects.map((project) => [project.project_id, folderName(project.workspace_path)]);
  return select("Project", options);
}

export function badge(state) {
  return h(`span.badge.${state}`, state.replace("_", " "));
}

/** Makes a note that stands in for content that is missing. */
export function placeholder(...children) {
  return h("p.empty", ...children);
}

export function list(rows, textIfEmpty) {
  return rows.length ? h(".card.list", rows) : placeholder(textIfEmpty);
}

/** Makes a row of large figures from pairs of a name and a value. */
export function figures(pairs) {
  const cards = pairs.map(([name, value]) => h(".card", h("span.quiet", name), h("strong", value)));
  return h(".figures", cards);
}

/** Each column is a pair of its value and its tooltip. A value of `largest` gets the full height. */
export function columnChart(label, columns, largest) {
  const bars = columns.map(([value, title]) => {
    const height = `${(100 * value) / largest}%`;
    return h("span.bar", { title, style: { height } });
  });
  return h(".columns", { role: "img", ariaLabel: label }, bars);
}

/** Shows a unified diff in colour. A long one shows its start, and a button for the rest. */
export function diff(text, limit = MAX_DIFF_LINES) {
  const lines = text.trimEnd().split("\n");
  const element = h("pre.diff", { tabIndex: 0 }, lines.slice(0, limit).map(diffLine));
  if (lines.length > limit) {
    const showAll = () => element.replaceWith(diff(text, Infinity));
    element.append(button(`Show ${lines.length - limit} more lines`, showAll, ".small"));
  }
  return element;
}

function diffLine(line) {
  if (/^(@|\+\+\+ |--- )/.test(line)) return h("span.hunk", line);
  if (line.startsWith("+")) return h("span.added", line);
  if (line.startsWith("-")) return h("span.removed", line);
  return h("span", line || " ");
}
