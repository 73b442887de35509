/** Comments on lines of a diff. They wait in this browser, and go to the agent as one prompt. */

import { dialog, fill, make } from "../dom.js";
import { addressOf, counted } from "../format.js";
import { go } from "../navigation.js";
import { outbox } from "../prompts/outbox.js";
import { recallJson, rememberJson } from "../stored.js";

/** @typedef {DiffLine & {path: string, comment: string}} Comment */

export class Comments {
  #sessionId;
  #dock;
  /** @type {Map<string, Comment>} */
  #all;

  /** @param {string} sessionId @param {HTMLElement} dock Where the button to send them goes. */
  constructor(sessionId, dock) {
    this.#sessionId = sessionId;
    this.#dock = dock;
    this.#all = new Map(recallJson(`comments:${sessionId}`));
    this.#changed();
  }

  /**
   * Let `row` take a comment. Returns it with the one that it has.
   * @param {HTMLElement} row @param {string} path @param {DiffLine} line
   */
  attach(row, path, line) {
    const key = JSON.stringify([path, line.mark === "-", line.number, line.text]);
    const label = `Comment on line ${line.number}`;
    const editor = () => {
      const text = make("textarea", { rows: 2, placeholder: label, "aria-label": label });
      const box = make("div", { class: "comment" }, text);
      text.value = this.#all.get(key)?.comment ?? "";
      text.addEventListener("input", () => {
        if (text.value.trim()) this.#all.set(key, { ...line, path, comment: text.value });
        else this.#all.delete(key);
        this.#changed();
      });
      text.addEventListener("blur", () => text.value.trim() || box.remove());
      return box;
    };
    row.prepend(make("button", { class: "gutter", "aria-label": label }));
    row.addEventListener("click", () => {
      if (getSelection()?.type === "Range") return;
      if (!row.nextElementSibling?.matches(".comment")) row.after(editor());
      row.nextElementSibling?.querySelector("textarea")?.focus();
    });
    return this.#all.has(key) ? [row, editor()] : [row];
  }

  #changed() {
    const { size } = this.#all;
    rememberJson(`comments:${this.#sessionId}`, size ? [...this.#all] : undefined);
    this.#dock.hidden = !size;
    const count = counted(size, "comment");
    fill(
      this.#dock,
      make("button", { class: "plain-button", onclick: () => this.#discard(count) }, "Discard"),
      make("button", { class: "primary", onclick: () => this.#send() }, `Send ${count}…`),
    );
  }

  /** @param {string} count */
  async #discard(count) {
    if (await dialog(`Discard ${count}?`, null, { confirm: "Discard", danger: true }))
      this.#clear();
  }

  #clear() {
    this.#all.clear();
    this.#changed();
    for (const box of document.querySelectorAll(".changes .comment")) box.remove();
  }

  async #send() {
    const ordered = [...this.#all.values()].sort(
      (one, other) => one.path.localeCompare(other.path) || one.number - other.number,
    );
    const parts = ordered.map(({ path, number, mark, text, comment }) => {
      const place = `${path}:${number}${mark === "-" ? " (a line that was removed)" : ""}`;
      return `${place}\n> ${text.trim()}\n${comment.trim()}`;
    });
    const text = make("textarea", { class: "review", rows: 12, "aria-label": "Prompt" });
    text.value = ["Please address these comments on the changes.", ...parts].join("\n\n");
    if (!(await dialog("Send to the agent", text, { confirm: "Send" }))) return;
    outbox.add(this.#sessionId, { text: text.value });
    this.#clear();
    go(addressOf(this.#sessionId));
  }
}
