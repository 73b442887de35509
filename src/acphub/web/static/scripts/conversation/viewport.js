/** A scrolling box that keeps the reader's place while its content changes. */

/** Content is fetched when it is this near the visible part, and dropped when it is this far. */
export const NEAR_PIXELS = 1000;
export const FAR_PIXELS = 3500;
const END_PIXELS = 24;

export class Viewport {
  /** Whether it stays at the end as content grows. */
  following = false;
  #top = 0;

  /** @param {HTMLElement} element @param {() => boolean} hasEnd Whether the true end is loaded. */
  constructor(element, hasEnd) {
    this.element = element;
    this.hasEnd = hasEnd;
  }

  /** Take note of any scrolling by the reader. */
  look() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    if (scrollTop === this.#top) return;
    const left = scrollHeight - scrollTop - clientHeight;
    const isDownward = scrollTop > this.#top;
    this.following = this.hasEnd() && (left < 2 || (isDownward && left < END_PIXELS));
    this.#top = scrollTop;
  }

  /**
   * Make a change without moving `anchor`, which by default is what the reader sees first.
   * @param {() => void} change
   * @param {Element | null} [anchor]
   */
  keep(change, anchor) {
    this.look();
    const anchors = this.following ? [] : anchor ? [anchor] : this.#firstVisible();
    const tops = anchors.map((each) => each.getBoundingClientRect().top);
    change();
    const kept = anchors.findIndex((each) => each.isConnected);
    if (this.following) this.scrollTo(this.element.scrollHeight);
    else if (kept >= 0) this.#move(anchors[kept].getBoundingClientRect().top - tops[kept]);
    this.#top = this.element.scrollTop;
  }

  /** @param {number} top */
  scrollTo(top) {
    this.element.scrollTop = top;
    this.#top = this.element.scrollTop;
  }

  /** Bring something this far below the top. @param {Element | Range} target */
  reveal(target, offset = Math.min(120, this.element.clientHeight / 4)) {
    this.following = false;
    this.#move(this.offset(target) - offset);
  }

  /**
   * How far `target` is above (negative) or below the visible part. 0 means that it shows.
   * @param {Element} target
   */
  distance(target) {
    const box = this.element.getBoundingClientRect();
    const { top, bottom } = target.getBoundingClientRect();
    return bottom < box.top ? bottom - box.top : Math.max(top - box.bottom, 0);
  }

  /** @param {Element | Range} target */
  offset(target) {
    return target.getBoundingClientRect().top - this.element.getBoundingClientRect().top;
  }

  /** Setting `scrollTop` stops a finger's momentum, so only if needed. @param {number} pixels */
  #move(pixels) {
    if (Math.abs(pixels) >= 0.5) this.scrollTo(this.element.scrollTop + pixels);
  }

  /** The first card that shows and the pieces in it that do, the most exact first. */
  #firstVisible() {
    /** @param {Element} each */
    const shows = (each) => this.distance(each) >= 0;
    const cards = [...this.element.querySelectorAll(".card")].filter(shows).slice(0, 2);
    const pieces = cards[0]?.querySelectorAll(":scope > .body > .piece") ?? this.element.children;
    const piece = [...pieces].find((each) => each.matches(".piece") && shows(each));
    if (!piece) return cards;
    // A card that begins above stays put when pieces of it go, and so does not hold their place.
    return cards[0] && this.offset(cards[0]) >= 0 ? [...cards, piece] : [piece, ...cards];
  }
}
