/** The agent's open questions, one at a time above the composer. */

import { announce, dialog, find, iconButton, make, rendered } from "../dom.js";
import { hub } from "../hub.js";
import { outbox } from "../prompts/outbox.js";
import { recallJson, rememberJson } from "../stored.js";
import { answersOf, restore, stateOf } from "./answers.js";

/** A click this soon after a form appeared was meant for whatever was there before. */
const GRACE_MILLISECONDS = 300;
const MAX_FORMS = 10;

export class Asks {
  /** Oldest first. @type {Map<string, HTMLElement>} */
  #forms = new Map();
  #shown = "";
  #total = 0;
  #count = make("span");
  #pager = make(
    "p",
    { class: "pager", hidden: true },
    this.#count,
    iconButton("up", "Previous question", { onclick: () => this.#turn(-1) }),
    iconButton("down", "Next question", { onclick: () => this.#turn(1) }),
  );
  element = make("div", { class: "asks", hidden: true }, this.#pager);

  /** @param {string} sessionId @param {AbortSignal} signal @param {() => unknown} onAnswered */
  constructor(sessionId, signal, onAnswered) {
    this.sessionId = sessionId;
    this.signal = signal;
    this.onAnswered = onAnswered;
    this.element.addEventListener("input", () => this.#keepAnswers());
  }

  /** @param {boolean} mayAnswer */
  async refresh(mayAnswer) {
    const { sessionId, signal } = this;
    const pending = await hub.request("_acphub/pending", { sessionId }, { signal });
    const asks = /** @type {PendingAsk[]} */ (pending.asks).slice(0, MAX_FORMS);
    const kept = recallJson(`answers:${sessionId}`) ?? {};
    for (const [id, form] of this.#forms) {
      if (asks.some(({ ask }) => ask === id)) continue;
      form.remove();
      this.#forms.delete(id);
    }
    for (const { ask, method, params } of asks.filter((each) => !this.#forms.has(each.ask))) {
      const question = { sessionId, ask, method, params };
      const { html } = await hub.request("_acphub/view/question", question, { signal });
      const form = rendered(html);
      form.hidden = true;
      restore(form, kept[ask] ?? []);
      markOverflow(find(".detail", form));
      form.addEventListener("submit", (event) => this.#answer(ask, event));
      form.querySelector("[data-explain]")?.addEventListener("click", () => this.#explain(ask));
      this.#forms.set(ask, form);
      this.element.append(form);
      announce(`${form.ariaLabel} ${find(".detail", form).textContent?.slice(0, 300)}`);
    }
    for (const button of this.element.querySelectorAll("button")) {
      button.disabled = !mayAnswer && Boolean(button.closest(".choices"));
    }
    this.#total = pending.asks.length;
    this.#turn(0);
    if (!asks.length) this.#keepAnswers();
  }

  /** @param {number} step */
  #turn(step) {
    const ids = [...this.#forms.keys()];
    const index = (Math.max(ids.indexOf(this.#shown), 0) + step + ids.length) % ids.length;
    for (const [id, form] of this.#forms) form.hidden = id !== ids[index];
    this.element.hidden = !ids.length;
    this.#pager.hidden = ids.length < 2;
    this.#count.textContent = `Question ${index + 1} of ${this.#total}`;
    if (ids[index] === this.#shown) return;
    this.#shown = ids[index];
    const keyframes = { pointerEvents: ["none", "none"], opacity: [0.4, 1] };
    this.#forms.get(this.#shown)?.animate(keyframes, GRACE_MILLISECONDS);
  }

  #keepAnswers() {
    const states = [...this.#forms].map(([id, form]) => [id, stateOf(form)]);
    for (const form of this.#forms.values()) answersOf(form);
    const value = states.length ? Object.fromEntries(states) : undefined;
    rememberJson(`answers:${this.sessionId}`, value);
  }

  /** Refuse a request, and tell the agent why. @param {string} ask */
  async #explain(ask) {
    const input = make("input", { autofocus: true, placeholder: "Use the staging database" });
    const field = make("label", { class: "field" }, make("span", {}, "What should it do?"), input);
    if (!(await dialog("Refuse this request", field, { confirm: "Refuse" }))) return;
    const text = input.value.trim() || "Do not do that.";
    outbox.add(this.sessionId, { text, options: { denies: ask } });
    this.onAnswered();
  }

  /** @param {string} ask @param {SubmitEvent} event */
  async #answer(ask, event) {
    event.preventDefault();
    const { name, value } = /** @type {HTMLButtonElement} */ (event.submitter);
    const form = /** @type {HTMLFormElement} */ (event.target);
    const content = value === "accept" && name === "action" ? answersOf(form) : undefined;
    if (content && !form.reportValidity()) return;
    const result =
      name === "optionId"
        ? { outcome: { outcome: "selected", optionId: value } }
        : { action: value, content };
    form.inert = true;
    try {
      await hub.request("_acphub/answer", { ask, result }, { once: true });
    } finally {
      form.inert = false;
      this.onAnswered();
    }
  }
}

/** Show a button for as long as some of a request is out of sight below. @param {HTMLElement} detail */
function markOverflow(detail) {
  const onclick = () => detail.scrollBy(0, detail.clientHeight * 0.8);
  const named = { type: "button", class: "secondary", "data-icon": "down", tabindex: -1, onclick };
  const sign = make("div", { class: "below", hidden: true }, make("button", named, "More below"));
  const look = () => {
    sign.hidden = detail.scrollHeight - detail.scrollTop - detail.clientHeight < 4;
  };
  detail.after(sign);
  detail.addEventListener("scroll", look, { passive: true });
  new ResizeObserver(look).observe(detail);
}
