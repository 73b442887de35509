/** A card's body: a run of its pieces, with a gap at either side for the ones not loaded. */

import { make, rendered } from "../dom.js";
import { FAR_PIXELS, NEAR_PIXELS } from "./viewport.js";

/** A body of more pieces than this gets buttons to skip to its ends. */
const LONG_PIECES = 8;

/** @typedef {{first?: number, before?: number, find?: string[]}} Part No field means the end. */

export class Body {
  /** @type {HTMLElement[]} */
  #pieces = [];
  #first = 0;
  #total = 0;
  /** The last piece here was the end of the text, which has grown since. */
  #isLastStale = false;
  #before = make("span", { class: "gap", hidden: true });
  #after = make("span", { class: "gap", hidden: true });
  #canSkip = false;

  /**
   * @param {HTMLElement} element
   * @param {import("./viewport.js").Viewport} viewport
   * @param {(part: Part) => Promise<Pieces>} fetch
   */
  constructor(element, viewport, fetch) {
    this.element = element;
    this.viewport = viewport;
    this.fetch = fetch;
    element.replaceChildren(this.#before, this.#after);
  }

  get hasStart() {
    return this.#first === 0;
  }

  get hasEnd() {
    return this.#freshEnd >= this.#total;
  }

  get #end() {
    return this.#first + this.#pieces.length;
  }

  get #freshEnd() {
    return this.#end - Number(this.#isLastStale);
  }

  /** @param {Element} piece */
  indexOf(piece) {
    return this.#first + this.#pieces.indexOf(/** @type {HTMLElement} */ (piece));
  }

  /** The first piece that shows, if any does. */
  firstVisible() {
    return this.#pieces.find((piece) => this.viewport.distance(piece) >= 0);
  }

  /** @param {number} index */
  piece(index) {
    return /** @type {HTMLElement | undefined} */ (this.#pieces[index - this.#first]);
  }

  /** Take the newest pieces of a growing text. @param {Pieces} update */
  grow(update) {
    if (update.hasAllChanges && update.first <= this.#freshEnd) {
      this.put(update);
    } else if (this.#pieces.length > 0 && !this.viewport.following) {
      this.#isLastStale ||= this.hasEnd;
      this.#total = update.total;
      this.#showGaps();
    } else {
      this.#clear(update.first);
      this.put(update);
    }
  }

  /** Add or replace pieces. If they do not touch the present ones, those go. @param {Pieces} part */
  put({ first, pieces, total }) {
    const end = first + pieces.length;
    if (first > this.#freshEnd || end < this.#first || !this.#pieces.length) this.#clear(first);
    if (end >= this.#end) this.#isLastStale = false;
    else this.#isLastStale ||= this.hasEnd && total > this.#total;
    const added = pieces.map(rendered);
    const from = Math.max(first - this.#first, 0);
    const to = end - this.#first;
    (this.#pieces[to] ?? this.#after).before(...added);
    for (const old of this.#pieces.splice(from, to - from, ...added)) old.remove();
    this.#first = Math.min(this.#first, first);
    this.#total = total;
    for (const old of this.#pieces.splice(Math.max(total - this.#first, 0))) old.remove();
    this.#showGaps();
  }

  /** Show another part in place of this one. @param {Part} part */
  async jump(part) {
    const pieces = await this.fetch(part);
    const isEnd = part.first === undefined && !part.find?.length;
    const isOwn = this.viewport.element === this.element;
    this.#clear(pieces.first);
    this.put(pieces);
    this.viewport.reveal((isEnd ? this.#pieces.at(-1) : this.#pieces[0]) ?? this.element);
    if (isOwn && isEnd) this.viewport.scrollTo(this.element.scrollHeight);
    this.viewport.following = isOwn && isEnd;
    this.viewport.element.dispatchEvent(new Event("scroll"));
  }

  /** Fetch again what shows, because the item has changed. */
  async reload() {
    const pieces = await this.fetch(this.viewport.following ? {} : { first: this.#first });
    this.viewport.keep(() => {
      this.#clear(pieces.first);
      this.put(pieces);
    });
  }

  /** Drop the pieces that are far from the reader. */
  trim() {
    if (this.#pieces.length < 2) return;
    const distances = this.#pieces.map((piece) => this.viewport.distance(piece));
    const above = distances.slice(0, -1).filter((each) => each < -FAR_PIXELS).length;
    const below = distances.slice(1).filter((each) => each > FAR_PIXELS).length;
    if (!above && !below) return;
    this.viewport.keep(() => {
      const dropped = this.#pieces.splice(this.#pieces.length - below);
      for (const piece of [...dropped, ...this.#pieces.splice(0, above)]) piece.remove();
      this.#first += above;
      this.#isLastStale &&= !below;
      this.#showGaps();
    });
  }

  /** If a gap is near the reader, fill some of it. Resolves to whether it did. */
  async fillGap() {
    const above = this.hasStart ? Infinity : this.viewport.distance(this.#before);
    const below = this.hasEnd ? Infinity : this.viewport.distance(this.#after);
    /** @type {Part} */
    let part;
    // Someone who comes to a gap from its far side wants the pieces at that side.
    if (Math.abs(above) < NEAR_PIXELS) part = above > 0 ? { first: 0 } : { before: this.#first };
    else if (Math.abs(below) < NEAR_PIXELS) part = below < 0 ? {} : { first: this.#freshEnd };
    else return false;
    const [first, end] = [this.#first, this.#freshEnd];
    const pieces = await this.fetch(part);
    const isAbove = part.before !== undefined;
    if (isAbove ? first !== this.#first : end !== this.#freshEnd) return true;
    // With a gap in view, the text beside it is what must stay put.
    const last = this.#pieces[this.#freshEnd - this.#first - 1];
    const neighbour = isAbove ? this.#pieces[0] : below === 0 ? last : undefined;
    this.viewport.keep(() => this.put(pieces), neighbour);
    return true;
  }

  /** @param {number} first */
  #clear(first) {
    for (const piece of this.#pieces.splice(0)) piece.remove();
    this.#first = first;
    this.#isLastStale = false;
  }

  #showGaps() {
    this.#before.hidden = this.hasStart;
    this.#after.hidden = this.hasEnd;
    if (this.#canSkip || this.#total <= LONG_PIECES) return;
    this.#canSkip = true;
    /** @param {string} label @param {Part} part */
    const button = (label, part) =>
      make("button", { class: "secondary", onclick: () => this.jump(part) }, label);
    const named = { class: "skip", role: "group", "aria-label": "Skip within this text" };
    this.element.prepend(make("span", named, button("Start", { first: 0 }), button("End", {})));
  }
}
