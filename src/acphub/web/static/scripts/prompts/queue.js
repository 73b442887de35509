/** The prompts that have not begun: those in the hub's queue, then those still in the outbox. */

import { fill, iconButton, make } from "../dom.js";
import { hub } from "../hub.js";
import { isStale, outbox } from "./outbox.js";

/** A prompt that is accepted sooner than this never shows as waiting. */
const QUIET_MILLISECONDS = 250;
const PREVIEW_CHARACTERS = 200;

/** @typedef {{label: string, preview: string, controls: () => import("../dom.js").Child[]}} Line */

export class Queue {
  #list = make("ul", { class: "queue", "aria-label": "Prompts that have not begun" });
  #held = make(
    "div",
    { class: "held", hidden: true },
    make("span", {}, "The last turn did not finish, so these prompts wait for you."),
    make(
      "button",
      { class: "primary", "data-once": true, onclick: () => this.#resume() },
      "Resume",
    ),
    make(
      "button",
      { class: "secondary", "data-once": true, onclick: () => this.#clear() },
      "Clear",
    ),
  );
  elements = [this.#held, this.#list];
  /** @type {QueuedTurn[]} */
  #turns = [];
  #mayChange = true;
  #place;
  #shown = "";

  /** @param {string} place @param {AbortSignal} signal */
  constructor(place, signal) {
    this.#place = place;
    const draw = () => this.#draw();
    const drawNowAndSoon = () => {
      draw();
      setTimeout(draw, QUIET_MILLISECONDS + 10);
    };
    outbox.addEventListener("changed", drawNowAndSoon, { signal });
    for (const name of ["up", "down"]) hub.addEventListener(name, draw, { signal });
    drawNowAndSoon();
  }

  get length() {
    return this.#turns.length;
  }

  get isHeld() {
    return this.#turns.some(({ held }) => held);
  }

  /** @param {QueuedTurn[]} turns @param {boolean} mayChange */
  show(turns, mayChange) {
    this.#turns = turns;
    this.#mayChange = mayChange;
    this.#held.hidden = !(this.isHeld && mayChange);
    this.#draw();
  }

  #draw() {
    // The hub may list a prompt before its reply has come. Until then the outbox speaks for it.
    const isListed = (/** @type {string} */ turn) => this.#turns.some((it) => it.turn === turn);
    const isSlow = (/** @type {number} */ at) => !hub.isUp || Date.now() - at > QUIET_MILLISECONDS;
    const waiting = outbox
      .prompts(this.#place)
      .filter(({ turn, at, start }) => start || isListed(turn) || isSlow(at));
    const queued = this.#turns.filter(({ turn }) => !waiting.some((it) => it.turn === turn));
    const lines = [...queued.map((each) => this.#queued(each)), ...waiting.map(waitingLine)];
    const turns = [...queued, ...waiting].map(({ turn }) => turn);
    const shown = JSON.stringify([lines, turns, this.#mayChange]);
    if (shown === this.#shown) return;
    this.#shown = shown;
    const rows = lines.map(({ label, preview, controls }) =>
      make(
        "li",
        {},
        make("span", {}, label),
        make("span", { class: "preview-text" }, preview),
        ...controls(),
      ),
    );
    fill(this.#list, ...rows);
  }

  /** @param {QueuedTurn} queued @returns {Line} */
  #queued({ turn, preview, held }) {
    const controls = () => [this.#mayChange && withdrawButton(() => this.#withdraw(turn))];
    return { label: held ? "Held" : "Queued", preview, controls };
  }

  /** @param {string} turn */
  #withdraw(turn) {
    return hub.request("_acphub/withdraw", { sessionId: this.#place, turn }, { once: true });
  }

  #resume() {
    return hub.request("_acphub/resume", { sessionId: this.#place }, { once: true });
  }

  #clear() {
    const held = this.#turns.filter((each) => each.held);
    return Promise.all(held.map(({ turn }) => this.#withdraw(turn)));
  }
}

/** @param {Outgoing} prompt @returns {Line} */
function waitingLine(prompt) {
  const { turn, text, images, again, isWithdrawn } = prompt;
  const send = { class: "plain-button", "data-once": true, onclick: () => outbox.renew(turn) };
  const standIn = again !== undefined ? "The failed prompt" : images.length ? "An image" : "";
  return {
    label: stateOf(prompt),
    preview: text.slice(0, PREVIEW_CHARACTERS) || standIn,
    controls: () => [
      isStale(prompt) && make("button", send, "Send it"),
      !isWithdrawn && withdrawButton(() => outbox.withdraw(turn)),
    ],
  };
}

/** @param {Outgoing} prompt */
function stateOf(prompt) {
  if (prompt.isWithdrawn) return "Withdrawing…";
  if (isStale(prompt)) return prompt.mayHaveArrived ? "Not confirmed" : "Not sent";
  if (!hub.isUp || prompt.isDelayed) return "Waiting to send";
  return prompt.start ? `Starting ${prompt.start.options.agent}…` : "Sending…";
}

/** @param {() => unknown} onclick */
const withdrawButton = (onclick) =>
  iconButton("cross", "Withdraw this prompt", { "data-once": true, onclick });
