// A model's message. The daemon renders its Markdown, and until then it shows as plain text.

import { h } from "./dom.js";
import { call } from "./wire.js";

const PAUSE_MS = 120;
const policy = globalThis.trustedTypes?.createPolicy("markdown", { createHTML: (html) => html }) ?? { createHTML: String };

export class Message {
  element = h(".plain");
  text = "";
  #rendering = false;

  show(text) {
    this.text = text;
    if (this.element.className === "plain") this.element.textContent = text;
    if (!this.#rendering) this.#render();
  }

  async #render() {
    this.#rendering = true;
    for (let shown; shown !== this.text; await new Promise((resolve) => setTimeout(resolve, PAUSE_MS + shown.length / 50))) {
      const { html } = await call("markdown.render", { text: (shown = this.text) }).catch(() => ({}));
      this.element.className = html ? "markdown" : "plain";
      if (html) this.element.innerHTML = policy.createHTML(html);
      else this.element.textContent = this.text;
      for (const link of this.element.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer", title: link.href });
    }
    this.#rendering = false;
  }
}
