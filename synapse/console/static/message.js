// A message of the model's. The daemon renders its Markdown, and until then the message shows as plain text.

import { h } from "./dom.js";
import { call, sleep } from "./wire.js";

// A message that is still growing is rendered again after a pause, which is longer for a longer message.
const MIN_PAUSE_MS = 120;
const CHARS_PER_FURTHER_MS = 50;

// This is the only markup that the console accepts. The daemon has escaped all HTML in the model's text.
const markdownPolicy = globalThis.trustedTypes?.createPolicy("markdown", { createHTML: (html) => html });

export class Message {
  element = h(".plain");
  #text = "";
  #isRendering = false;

  append(text) {
    this.setText(this.#text + text);
  }

  setText(text) {
    this.#text = text;
    if (this.element.className === "plain") this.element.textContent = text;
    if (!this.#isRendering) this.#renderUntilCurrent();
  }

  async #renderUntilCurrent() {
    this.#isRendering = true;
    let renderedText;
    while (renderedText !== this.#text) {
      renderedText = this.#text;
      const html = await renderMarkdown(renderedText);
      if (html) this.#showHtml(html);
      else this.#showPlainText();
      await sleep(MIN_PAUSE_MS + renderedText.length / CHARS_PER_FURTHER_MS);
    }
    this.#isRendering = false;
  }

  #showHtml(html) {
    this.element.className = "markdown";
    this.element.innerHTML = markdownPolicy ? markdownPolicy.createHTML(html) : html;
    for (const link of this.element.querySelectorAll("a")) {
      link.target = "_blank";
      link.rel = "noreferrer";
      link.title = link.href;
    }
  }

  #showPlainText() {
    this.element.className = "plain";
    this.element.textContent = this.#text;
  }
}

/** Returns null if the daemon cannot render the text, as when it is too long. */
async function renderMarkdown(text) {
  try {
    const { html } = await call("markdown.render", { text });
    return html;
  } catch {
    return null;
  }
}
