// Building elements. A string always becomes text, never markup.

/** `h("a.row", {href}, "text")`. Falsy children are left out. */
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

/** Children that are there already stay in place, and so keep the focus. */
export function fill(element, ...children) {
  const wanted = children.flat(Infinity).filter(Boolean);
  for (const child of Array.from(element.childNodes)) if (!wanted.includes(child)) child.remove();
  let next = element.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else if (next) next.before(child);
    else element.append(child);
  }
  return element;
}

export function toast(text) {
  const message = document.querySelector("#toasts").appendChild(h("p", text));
  setTimeout(() => message.remove(), 8000);
}

/** It does nothing while its action runs, or for the second half of a double click. A failure is shown. */
export function button(label, action, kind = "") {
  const element = h(`button${kind}`, { type: "button" }, label);
  element.onclick = async ({ detail }) => {
    if (element.ariaDisabled || detail > 1) return;
    element.ariaDisabled = "true"; // `disabled` would drop the keyboard's focus
    try {
      await action();
    } catch (error) {
      toast(error.message);
    }
    element.ariaDisabled = null;
  };
  return element;
}

export const badge = (state) => h(`span.badge.${state}`, state.replace("_", " "));
export const empty = (...words) => h("p.empty", ...words);
export const list = (rows, ...otherwise) => (rows.length ? h(".card.list", rows) : empty(...otherwise));
export const figures = (pairs) => h(".figures", pairs.map(([name, value]) => h(".card", h("span.quiet", name), h("strong", value))));

export function select(label, options) {
  return h("select", { ariaLabel: label }, options.map(([value, text]) => h("option", { value }, text)));
}

export function diff(text, limit = 3000) {
  const kinds = { "+": ".added", "-": ".removed", "@": ".hunk" };
  const lines = text.trimEnd().split("\n");
  const shown = lines.slice(0, limit).map((line) => h(`span${/^(\+\+\+|---) /.test(line) ? ".hunk" : (kinds[line[0]] ?? "")}`, line || " "));
  const rest = lines.length > limit && button(`Show ${lines.length - limit} more lines`, () => element.replaceWith(diff(text, Infinity)), ".small");
  const element = h("pre.diff", { tabIndex: 0 }, shown, rest);
  return element;
}

/** Redraws only when the data has changed, so that focus and typed text stay. */
export async function keepFresh(target, signal, load, draw) {
  let known;
  const refresh = async () => {
    const data = await load();
    if (known !== (known = JSON.stringify(data))) fill(target, draw(data, refresh));
  };
  await refresh();
  const timer = setInterval(() => document.hidden || refresh().catch(() => {}), 1500); // an outage is shown elsewhere
  signal.aborted ? clearInterval(timer) : signal.addEventListener("abort", () => clearInterval(timer));
}
