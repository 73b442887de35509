/** Where a prompt is written: text, pasted images and slash commands. */

import { fill, hasKeyboard, iconButton, make, toast } from "../dom.js";
import { changeDraft, draftOf, drafts, keepTyped, takeDraft } from "./drafts.js";
import { dropImage, imageUrl, keepImage } from "./images.js";

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_IMAGE_BYTES = 8 * 1024 * 1024;
const MAX_IMAGES = 5;

export class Composer {
  /** @type {Command[]} */
  commands = [];
  /** For the mode, the model and the like. */
  options = make("div", { class: "options" });
  context = make("span", { class: "context" });
  stop = iconButton("stop", "Stop the turn", {
    class: "secondary round",
    "data-once": true,
    hidden: true,
  });
  /** Beside Send while a turn runs. */
  now = make(
    "button",
    { class: "secondary now", title: "Give this to the running turn (Alt Enter)", hidden: true },
    "Send now",
  );
  /** @type {Command[]} */
  #matches = [];
  #chosen = 0;
  #place;
  #onSend;
  /** Their ids. @type {string[]} */
  #images = [];
  #problem = make("div", { class: "problem", role: "alert" });
  #thumbnails = make("div", { class: "images" });
  #menu = make("div", {
    class: "commands menu",
    id: "commands",
    role: "listbox",
    tabindex: -1,
    "aria-label": "Commands",
    hidden: true,
  });
  #send = iconButton("up", "Send", { class: "primary round", type: "submit" });

  /**
   * @param {string} place Whose draft this shows.
   * @param {AbortSignal} signal
   * @param {(draft: Draft, now: boolean) => unknown} onSend Takes the draft over.
   */
  constructor(place, signal, onSend) {
    this.#place = place;
    this.#onSend = onSend;
    this.text = make("textarea", {
      rows: 1,
      "aria-label": "Prompt",
      "aria-controls": "commands",
      "aria-autocomplete": "list",
      oninput: () => this.#edited(),
      onkeydown: (event) => this.#press(event),
      onblur: () => this.#offer([]),
      onpaste: (event) => this.#receive(event, event.clipboardData),
    });
    const picker = make("input", { type: "file", accept: IMAGE_TYPES.join(), multiple: true });
    picker.addEventListener("change", async () => {
      await this.#attach([...(picker.files ?? [])]);
      picker.value = "";
    });
    const attach = iconButton("image", "Attach an image", { onclick: () => picker.click() });
    this.element = make(
      "form",
      {
        class: "composer",
        onsubmit: (event) => this.#submit(event),
        ondragover: (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
        ondrop: (event) => this.#receive(event, event.dataTransfer),
      },
      this.#menu,
      this.#problem,
      this.#thumbnails,
      this.text,
      make(
        "div",
        { class: "tools" },
        attach,
        this.options,
        this.context,
        this.now,
        this.stop,
        this.#send,
      ),
    );
    drafts.addEventListener("changed", () => this.#showDraft(), { signal });
    this.#showDraft();
    requestAnimationFrame(() => this.#fit());
  }

  #showDraft() {
    const { text, images, problem } = draftOf(this.#place);
    if (this.text.value !== text) this.text.value = text;
    if (images.join() !== this.#images.join()) this.#showImages(images);
    if (problem !== this.#problem.textContent) {
      const onclick = () => changeDraft(this.#place, { problem: "" });
      const dismiss = iconButton("cross", "Dismiss", { onclick });
      fill(this.#problem, ...(problem ? [make("p", {}, problem), dismiss] : []));
    }
    this.#fit();
  }

  #edited() {
    keepTyped(this.#place, this.text.value);
    this.#fit();
    const typed = /^\/(\S*)$/.exec(this.text.value)?.[1].toLowerCase();
    /** @param {Command} command */
    const place = (command) => command.name.toLowerCase().indexOf(typed ?? "");
    const matches = typed === undefined ? [] : this.commands.filter((each) => place(each) >= 0);
    this.#offer(matches.sort((a, b) => place(a) - place(b)));
  }

  #fit() {
    const { text } = this;
    this.#send.disabled = this.now.disabled = !(text.value.trim() || this.#images.length);
    // Measuring needs a shrunken box, and the transcript above must not feel that.
    this.element.style.minHeight = `${this.element.offsetHeight}px`;
    text.style.height = "auto";
    if (text.value) text.style.height = `${text.scrollHeight}px`;
    this.element.style.minHeight = "";
  }

  /** @param {Command[]} matches */
  #offer(matches, chosen = 0) {
    this.#matches = matches;
    this.#chosen = chosen;
    this.#menu.hidden = !matches.length;
    const rows = matches.map((command, index) =>
      make(
        "div",
        {
          id: `command-${index}`,
          role: "option",
          "aria-selected": String(index === chosen),
          onmousedown: (event) => event.preventDefault(),
          onclick: () => this.#complete(command),
        },
        `/${command.name}`,
        make("span", {}, [command.input?.hint, command.description].filter(Boolean).join(" · ")),
      ),
    );
    fill(this.#menu, ...rows);
    rows[chosen]?.scrollIntoView({ block: "nearest" });
    this.text.setAttribute("aria-activedescendant", rows[chosen]?.id ?? "");
  }

  /** @param {Command} command */
  #complete(command) {
    this.text.value = `/${command.name} `;
    this.#edited();
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    // Safari ends a composition before its Enter arrives, but gives that key the code 229.
    if (event.isComposing || event.keyCode === 229) return;
    const { key, shiftKey, ctrlKey, metaKey, altKey } = event;
    const count = this.#matches.length;
    const command = this.#matches[this.#chosen];
    const isPartial = command && this.text.value !== `/${command.name}`;
    if (command && (key === "ArrowDown" || key === "ArrowUp")) {
      this.#offer(this.#matches, (this.#chosen + (key === "ArrowUp" ? count - 1 : 1)) % count);
    } else if (command && key === "Escape") this.#offer([]);
    else if (isPartial && !shiftKey && (key === "Tab" || key === "Enter")) this.#complete(command);
    else if (key === "Enter" && (ctrlKey || metaKey || (hasKeyboard && !shiftKey))) {
      this.element.requestSubmit(altKey && !this.now.hidden ? this.now : this.#send);
    } else return;
    event.preventDefault();
  }

  /** @param {Event} event @param {DataTransfer} transfer */
  #receive(event, { files, types }) {
    // Word processors put a picture of the copied text beside the text itself.
    if (!files.length || types.includes("text/rtf")) return;
    event.preventDefault();
    return this.#attach([...files]);
  }

  /** @param {File[]} files */
  async #attach(files) {
    for (const file of files) {
      if (!IMAGE_TYPES.includes(file.type)) toast(`${file.name} is not a PNG, JPEG, GIF or WebP.`);
      else if (file.size > MAX_IMAGE_BYTES) toast(`${file.name} is over 8 MiB.`);
      else if (this.#images.length >= MAX_IMAGES) toast(`A prompt takes ${MAX_IMAGES} images.`);
      else {
        const id = await keepImage(file);
        changeDraft(this.#place, { images: [...draftOf(this.#place).images, id] });
      }
    }
  }

  /** @param {string[]} images */
  #showImages(images) {
    this.#images = images;
    const buttons = images.map((id, index) => {
      const onclick = () => {
        changeDraft(this.#place, { images: images.filter((each) => each !== id) });
        return dropImage(id);
      };
      const image = make("img", { alt: "" });
      imageUrl(id).then((url) => url && image.setAttribute("src", url));
      const named = { type: "button", "aria-label": `Remove image ${index + 1}`, onclick };
      return make("button", { ...named, "data-once": true }, image);
    });
    fill(this.#thumbnails, ...buttons);
  }

  /** @param {SubmitEvent} event */
  #submit(event) {
    event.preventDefault();
    if (this.#send.disabled) return;
    this.#offer([]);
    this.#onSend(takeDraft(this.#place), event.submitter === this.now);
  }
}
