/** The agent's open questions, as forms above the composer. */

import { announce, make, rendered } from "../dom.js";
import { hub } from "../hub.js";

/** A click this soon after a form appeared was meant for whatever was there before. */
const GRACE_MILLISECONDS = 300;
const MAX_FORMS = 10;

export class Asks {
  element = make("div", { class: "asks" });
  /** @type {Map<string, HTMLElement>} */
  #forms = new Map();

  /** @param {string} sessionId @param {AbortSignal} signal @param {() => unknown} onAnswered */
  constructor(sessionId, signal, onAnswered) {
    this.sessionId = sessionId;
    this.signal = signal;
    this.onAnswered = onAnswered;
  }

  /** @param {boolean} mayAnswer */
  async refresh(mayAnswer) {
    const { sessionId, signal } = this;
    const pending = await hub.request("_acphub/pending", { sessionId }, { signal });
    const asks = /** @type {PendingAsk[]} */ (pending.asks).slice(0, MAX_FORMS);
    for (const [id, form] of this.#forms) {
      if (asks.some(({ ask }) => ask === id)) continue;
      form.remove();
      this.#forms.delete(id);
      this.#arm();
    }
    for (const { ask, method, params } of asks.filter((each) => !this.#forms.has(each.ask))) {
      const question = { sessionId, ask, method, params };
      const form = rendered(
        (await hub.request("_acphub/view/question", question, { signal })).html,
      );
      form.addEventListener("submit", (event) => this.#answer(ask, event));
      this.#forms.set(ask, form);
      this.element.append(form);
      this.#arm();
      announce(`${form.ariaLabel} ${form.querySelector(".detail")?.textContent?.slice(0, 300)}`);
    }
    for (const button of this.element.querySelectorAll("button")) button.disabled = !mayAnswer;
  }

  #arm() {
    const keyframes = { pointerEvents: ["none", "none"], opacity: [0.4, 1] };
    this.element.animate(keyframes, GRACE_MILLISECONDS);
  }

  /** @param {string} ask @param {SubmitEvent} event */
  async #answer(ask, event) {
    event.preventDefault();
    const { name, value } = /** @type {HTMLButtonElement} */ (event.submitter);
    const form = /** @type {HTMLFormElement} */ (event.target);
    const result =
      name === "optionId"
        ? { outcome: { outcome: "selected", optionId: value } }
        : { action: value, content: value === "accept" ? contentOf(form) : undefined };
    form.inert = true;
    try {
      await hub.request("_acphub/answer", { ask, result }, { once: true });
    } finally {
      form.inert = false;
      this.onAnswered();
    }
  }
}

/** The answers, each in the type that the agent asked for. @param {HTMLFormElement} form */
function contentOf(form) {
  const inputs = form.querySelectorAll("input");
  /** @type {Map<string, any>} */
  const content = new Map();
  for (const { dataset, type, value, checked } of inputs) {
    const { field = "", type: wanted } = dataset;
    if (wanted === "array") {
      const chosen = content.get(field) ?? [];
      content.set(field, checked ? [...chosen, value] : chosen);
    } else if (type === "checkbox") content.set(field, checked);
    else if (type === "radio" ? checked : value !== "") {
      content.set(field, wanted === "number" || wanted === "integer" ? Number(value) : value);
    }
  }
  return inputs.length ? Object.fromEntries(content) : undefined;
}
