/** One item on the page. The hub renders it; this keeps it current and loads its body. */

import { copy, make, modal, rendered } from "../dom.js";
import { addressOf, momentOf } from "../format.js";
import { coalesced } from "../tasks.js";
import { Body } from "./body.js";
import { Viewport } from "./viewport.js";

/**
 * @typedef {object} Host
 * @property {string} sessionId
 * @property {Viewport} viewport
 * @property {(method: string, params: object) => Promise<any>} view
 * @property {() => unknown} settle
 */

export class Card {
  /** A folded card has none. @type {Body | undefined} */
  body;
  #host;
  #reload = coalesced(async () => this.body?.reload());

  /** @param {CardData} data @param {Host} host */
  constructor(data, host) {
    this.#host = host;
    this.data = { ...data, body: undefined };
    this.element = rendered(data.html);
    this.details = this.element.querySelector("details");
    this.element.addEventListener("click", (event) => this.#act(event));
    this.element.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && event.target instanceof HTMLImageElement) this.#act(event);
    });
    this.details?.addEventListener("toggle", () =>
      this.details?.open ? this.unfold() : this.#fold(),
    );
    for (const time of this.element.querySelectorAll("time")) {
      time.textContent = momentOf(time.dateTime);
    }
    const link = this.element.querySelector("[data-action=copy-link]");
    link?.setAttribute("href", addressOf(host.sessionId, data.position));
    if (data.body) this.#makeBody(host.viewport).put(data.body);
  }

  /** @param {CardData} data */
  update(data) {
    const old = this.data;
    this.data = { ...data, body: undefined };
    if (data.html !== old.html) this.#refill(rendered(data.html));
    const { body } = this;
    const pieces = data.body;
    if (body && pieces) {
      if (this.details) body.viewport.keep(() => body.grow(pieces));
      else body.grow(pieces);
    } else if (
      body &&
      (data.revision !== old.revision || (!data.isCall && data.last !== old.last))
    ) {
      this.#reload();
    }
  }

  /** Open a folded card, at the piece that has the most of these words. @param {string[]} find */
  async unfold(find = []) {
    if (!this.details || this.body) return;
    this.details.open = true;
    const viewport = new Viewport(this.#bodyElement, () => Boolean(this.body?.hasEnd));
    const body = this.#makeBody(viewport);
    const isStreaming = !this.data.ended && !this.data.isCall && !find.length;
    viewport.element.tabIndex = 0;
    viewport.element.onscroll = () => this.#host.settle();
    const outer = this.#host.viewport;
    if (!isStreaming) outer.following = false;
    await body.jump(isStreaming ? {} : { first: 0, find });
    this.element.scrollIntoView({ block: "nearest" });
  }

  get #bodyElement() {
    return /** @type {HTMLElement} */ (this.element.querySelector(".body"));
  }

  get #place() {
    const { position, last, ended } = this.data;
    return { position, last: ended ? last : undefined };
  }

  #fold() {
    this.body?.element.replaceChildren();
    this.body = undefined;
  }

  /** @param {Viewport} viewport */
  #makeBody(viewport) {
    /** @param {import("./body.js").Part} part */
    const fetch = (part) => this.#host.view("body", { ...this.#place, ...part });
    this.body = new Body(this.#bodyElement, viewport, fetch);
    return this.body;
  }

  /** Keeps the element itself, with its focus and whether it is folded. @param {HTMLElement} next */
  #refill(next) {
    this.element.toggleAttribute("data-live", "live" in next.dataset);
    for (const { name, value } of next.attributes) {
      if (this.element.getAttribute(name) !== value) this.element.setAttribute(name, value);
    }
    const slots = this.element.querySelectorAll("[data-slot]");
    next.querySelectorAll("[data-slot]").forEach((slot, index) => {
      if (!slots[index].isEqualNode(slot)) slots[index].replaceChildren(...slot.childNodes);
    });
  }

  /** @param {Event} event */
  async #act(event) {
    const control = /** @type {Element} */ (event.target).closest("[data-action]");
    switch (control?.getAttribute("data-action")) {
      case "unfold":
        return this.unfold();
      case "copy-text":
        return copy(this.#source());
      case "copy-code":
        return copy(this.#code(/** @type {Element} */ (control.closest(".code"))));
      case "copy-link":
        event.preventDefault();
        return copy(/** @type {HTMLAnchorElement} */ (control).href);
      case "zoom": {
        const image = make("img", { src: /** @type {HTMLImageElement} */ (control).src, alt: "" });
        const zoom = make("dialog", { class: "zoom", "aria-label": "Image" }, image);
        zoom.addEventListener("click", () => zoom.close());
        return modal(zoom);
      }
    }
  }

  async #source() {
    let text = "";
    for (let first = 0; first !== null; ) {
      const part = await this.#host.view("text", { ...this.#place, first });
      text += part.text;
      first = part.next;
    }
    return text;
  }

  /** The last block of a piece may go on in the next, loaded or not. @param {Element} block */
  async #code(block) {
    const piece = /** @type {Element} */ (block.closest(".piece"));
    const shown = block.querySelector("code")?.textContent ?? "";
    const hasNext = !piece.nextElementSibling?.matches(".gap[hidden]");
    const mayGoOn = hasNext && block === [...piece.querySelectorAll(".code")].at(-1);
    if (!this.body || !mayGoOn) return shown;
    const first = this.body.indexOf(piece) + 1;
    return (await this.#host.view("text", { ...this.#place, first, code: true })).text || shown;
  }
}
