/**
 * A session's conversation: a window of cards that moves as the reader scrolls.
 *
 * While the window reaches the end, it asks the hub what changed, at most once a frame. So a fast
 * agent costs the page no more than a slow one, and the page never holds the agent back.
 */

import { announce, iconButton, make } from "../dom.js";
import { hub, isNotFound } from "../hub.js";
import { coalesced, nextFrame, sleep } from "../tasks.js";
import { Card } from "./card.js";
import { markWords } from "./found.js";
import { FAR_PIXELS, NEAR_PIXELS, Viewport } from "./viewport.js";

/** After an update the page rests this many times as long, so a slow device stays responsive. */
const REST_FACTOR = 12;
/** When cards come faster than anyone can read, the page shows the end this often. */
const BEHIND_MILLISECONDS = 200;
const RETRY_MILLISECONDS = 1000;
const MAX_REST_MILLISECONDS = 400;

/** The hub keeps state for a live window until this tab says that it has another. */
let lastLive = "";

/**
 * @typedef {object} Listener
 * @property {() => unknown} sessionChanged Its queue, questions or settings may have.
 * @property {(usage: ContextUse) => void} contextUsed
 */

/**
 * A place to open at: a card's position as the `start`, or else one to be `around`. There it is
 * some words to `find`, or a `piece` of the body (else the card) at an `offset` from the top.
 * @typedef {{start?: number, around?: number, find?: string[], piece?: number, offset?: number}} Where
 */

export class Transcript {
  /** In order of position. @type {Card[]} */
  #cards = [];
  /** The window has the cards that begin from `start` to before `end`. */
  #start = 0;
  #end = 0;
  /** Stops the following of the end. Unset if the window does not reach it. */
  #live = /** @type {AbortController | undefined} */ (undefined);
  /** Cards before this position get no live updates. */
  #liveFrom = Infinity;
  #isOpening = true;
  #listener;
  #signal;
  #window = new AbortController();
  #list = make("div", { class: "cards" });
  #empty = make("p", { class: "nothing", hidden: true }, "Nothing has been said yet.");
  #latest = iconButton("down", "Go to the latest", {
    class: "secondary round latest",
    hidden: true,
    onclick: () => this.toLatest(),
  });

  /** @param {string} sessionId @param {Listener} listener @param {AbortSignal} signal */
  constructor(sessionId, listener, signal) {
    this.sessionId = sessionId;
    this.#listener = listener;
    this.#signal = signal;
    const named = { role: "log", "aria-label": "Conversation", "aria-live": "off", tabindex: 0 };
    const scroller = make("div", { class: "transcript", ...named }, this.#list);
    this.viewport = new Viewport(scroller, () => this.#hasEnd);
    this.element = make("div", { class: "stage" }, scroller, this.#empty, this.#latest);
    scroller.addEventListener("scroll", () => this.settle(), { passive: true });
    scroller.addEventListener("keydown", (event) => this.#press(event));
    const resizes = new ResizeObserver(() => {
      if (this.viewport.following) this.viewport.keep(() => {});
      this.settle();
    });
    resizes.observe(scroller);
    resizes.observe(this.#list);
    signal.addEventListener("abort", () => {
      resizes.disconnect();
      this.#window.abort();
      this.#live?.abort();
    });
  }

  get #hasEnd() {
    return this.#live !== undefined && (this.#cards.at(-1)?.body?.hasEnd ?? true);
  }

  /** @param {string} method @param {object} params */
  view(method, params, signal = this.#signal) {
    const { sessionId } = this;
    return hub.request(`_acphub/view/${method}`, { sessionId, ...params }, { signal });
  }

  /** Show a new window: by default, the end. @param {Where} where */
  async open(where = {}) {
    this.#window.abort();
    this.#window = new AbortController();
    this.#detach();
    this.#isOpening = true;
    const { signal } = this.#window;
    const request = this.view("window", { ...where, replaces: lastLive }, signal);
    /** @type {CardWindow} */
    const window = await request.finally(() => {
      if (!signal.aborted) this.#isOpening = false;
    });
    for (const card of this.#cards.splice(0)) card.element.remove();
    this.#start = window.start;
    this.#takeLater(window);
    this.viewport.following = where.start === undefined && window.target === null;
    this.viewport.scrollTo(this.viewport.following ? this.#list.offsetHeight : 0);
    const target = this.#cards.find((card) => card.data.position === window.target);
    if (target && where.offset !== undefined) {
      this.viewport.reveal(target.body?.piece(where.piece ?? -1) ?? target.element, where.offset);
    } else if (target) await this.#point(target, where.find ?? []);
    this.settle();
  }

  /** Where the reader is. @returns {Where} */
  place() {
    const { viewport } = this;
    viewport.look();
    const card = this.#cards.find(({ element }) => viewport.distance(element) >= 0);
    if (!card || viewport.following) return {};
    const around = card.data.position;
    // A card that was unfolded comes back folded.
    const piece = card.details ? undefined : card.body?.firstVisible();
    const offset = viewport.offset(piece ?? card.element);
    if (card.details?.open) return { around, offset: Math.max(offset, 0) };
    return { around, piece: piece && card.body?.indexOf(piece), offset };
  }

  /** Home and End mean the whole conversation, not the part that is loaded. @param {KeyboardEvent} event */
  #press(event) {
    const isInBox = /** @type {Element} */ (event.target).closest("details > .body");
    if (isInBox || event.shiftKey || event.altKey) return;
    if (event.key === "Home") this.open({ start: 0 });
    else if (event.key === "End") this.toLatest();
    else return;
    event.preventDefault();
  }

  async toLatest() {
    if (!this.#hasEnd) return this.open();
    this.viewport.look();
    this.viewport.following = true;
    this.viewport.keep(() => {});
    this.settle();
  }

  /** Drop what is far from the reader, and fetch what is near. */
  settle = coalesced(async () => {
    do await nextFrame();
    while (!this.#isOpening && !this.#signal.aborted && (await this.#settleOnce()));
  });

  async #settleOnce() {
    const { viewport } = this;
    viewport.look();
    this.#trim();
    const { scrollTop, scrollHeight, clientHeight } = viewport.element;
    const below = scrollHeight - scrollTop - clientHeight;
    if (this.#hasEnd && below < 2) viewport.following = true;
    this.#latest.hidden = viewport.following || (this.#hasEnd && below < clientHeight / 4);
    this.#empty.hidden = this.#cards.length > 0 || this.#start > 0;
    for (const { body } of this.#cards) {
      body?.viewport.look();
      body?.trim();
    }
    for (const { body } of this.#cards.toReversed()) if (await body?.fillGap()) return true;
    const { signal } = this.#window;
    if (!this.#live && below < NEAR_PIXELS) {
      const start = this.#end;
      const window = await this.view("window", { start, replaces: lastLive }, signal);
      if (start === this.#end) viewport.keep(() => this.#takeLater(window));
    } else if (this.#start > 0 && scrollTop < NEAR_PIXELS) {
      const before = this.#start;
      /** @type {CardWindow} */
      const window = await this.view("window", { before }, signal);
      if (before !== this.#start) return true;
      this.#start = window.start;
      viewport.keep(() => this.#put(window.cards));
      this.#refreshEarlier();
    } else return false;
    return true;
  }

  #trim() {
    const distances = this.#cards.map((card) => this.viewport.distance(card.element));
    const above = distances.slice(0, -1).filter((each) => each < -FAR_PIXELS).length;
    const below = distances.slice(1).filter((each) => each > FAR_PIXELS).length;
    if (!above && !below) return;
    this.viewport.keep(() => {
      const later = this.#cards.splice(this.#cards.length - below);
      for (const card of [...later, ...this.#cards.splice(0, above)]) card.element.remove();
      if (above) this.#start = this.#cards[0].data.position;
      if (below) {
        this.#detach();
        this.#end = later[0].data.position;
      }
    });
  }

  /** @param {CardWindow} window */
  #takeLater(window) {
    this.#put(window.cards);
    this.#end = window.end;
    if (window.usage) this.#listener.contextUsed(window.usage);
    if (window.live) {
      this.#live = new AbortController();
      lastLive = window.live;
      this.#liveFrom = window.start;
      const { signal } = this.#live;
      this.#follow(window.live, signal).catch((error) => {
        if (signal.aborted) return;
        // The renderer or the session may have started afresh, and so does the following.
        this.#detach();
        setTimeout(this.settle, RETRY_MILLISECONDS);
        if (!isNotFound(error)) throw error;
        this.#listener.sessionChanged();
      });
    }
    this.#refreshEarlier();
  }

  /** @param {CardData[]} cards */
  #put(cards) {
    for (const data of cards) {
      const index = this.#cards.findLastIndex((card) => card.data.position <= data.position);
      const previous = this.#cards[index];
      if (previous?.data.position === data.position) {
        previous.update(data);
      } else if (data.position >= this.#start) {
        const card = new Card(data, this);
        this.#cards.splice(index + 1, 0, card);
        if (previous) previous.element.after(card.element);
        else this.#list.prepend(card.element);
      }
    }
  }

  /** Calls and questions that began before the live part can still change. */
  #refreshEarlier = coalesced(async () => {
    for (const card of [...this.#cards]) {
      const { position, ended } = card.data;
      if (ended || position >= this.#liveFrom) continue;
      const data = await this.view("card", { position }, this.#window.signal);
      if (card.element.isConnected && data.last >= card.data.last) {
        this.viewport.keep(() => card.update(data));
      }
    }
  });

  /** @param {string} live @param {AbortSignal} signal */
  async #follow(live, signal) {
    while (!signal.aborted) {
      const unfolded = this.#cards
        .filter((card) => card.details?.open)
        .map((card) => card.data.position);
      /** @type {Changes} */
      const changes = await this.view("next", { live, position: this.#end, unfolded }, signal);
      await nextFrame();
      signal.throwIfAborted();
      if ("lost" in changes) {
        this.#listener.sessionChanged();
        await sleep(BEHIND_MILLISECONDS);
        signal.throwIfAborted();
        this.#detach();
        // Not awaited, because a failure from here on is no longer this loop's to handle.
        if (this.viewport.following) this.open();
        else this.settle();
        return;
      }
      const began = performance.now();
      this.#end = changes.end;
      this.viewport.keep(() => this.#put(changes.cards));
      this.#announce(changes.cards);
      if (changes.usage) this.#listener.contextUsed(changes.usage);
      if (changes.sessionChanged) {
        this.#listener.sessionChanged();
        this.#refreshEarlier();
      }
      this.settle();
      await sleep(Math.min((performance.now() - began) * REST_FACTOR, MAX_REST_MILLISECONDS));
    }
  }

  #detach() {
    if (!this.#live) return;
    this.#live.abort();
    this.#live = undefined;
    this.#liveFrom = Infinity;
    // The newest card may still grow, so the next window starts with it.
    this.#end = this.#cards.at(-1)?.data.position ?? this.#end;
  }

  /** @param {CardData[]} cards */
  #announce(cards) {
    const ended = new Set(cards.filter((data) => data.ended).map((data) => data.position));
    const texts = this.#cards
      .filter((card) => ended.has(card.data.position))
      .filter(({ element }) => element.matches(".message.agent, .turn-end, .note"))
      .map(({ element }) => element.querySelector(".piece, [data-slot]")?.textContent ?? "");
    if (texts.length) announce(texts.map((text) => text.slice(0, 600)).join(" "));
  }

  /** @param {Card} card @param {string[]} find */
  async #point(card, find) {
    card.element.toggleAttribute("data-target", true);
    this.viewport.reveal(card.element);
    if (!find.length) return;
    await card.unfold(find);
    const match =
      markWords(card.body?.element ?? card.element, find) ?? markWords(card.element, find);
    if (match) card.body?.viewport.reveal(match);
    if (card.details) this.viewport.reveal(card.element);
  }
}
