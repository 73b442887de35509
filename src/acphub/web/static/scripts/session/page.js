/** The page of one session. */

import { Transcript } from "../conversation/transcript.js";
import { setTitle } from "../device/notices.js";
import { bar, fill, hasKeyboard, iconButton, make } from "../dom.js";
import { ownerOf, STATUS, short, titleOf, totalOf } from "../format.js";
import { hub, isNotFound } from "../hub.js";
import { coalesced, uniqueId } from "../tasks.js";
import { menuItems } from "./actions.js";
import { Asks } from "./asks.js";
import { Composer } from "./composer.js";
import { Options } from "./options.js";

export class SessionPage {
  #info;
  #signal;
  #options = new Options((method, params) => this.#setOption(method, params));
  #title = make("h1");
  #facts = make("p");
  #status = make("span", { class: "status" });
  #queue = make("ul", { class: "queue", "aria-label": "Queued prompts" });
  #barred = make("p");

  /** @param {HTMLElement} main @param {Info} info @param {AbortSignal} signal */
  constructor(main, info, signal) {
    const { sessionId } = info.session;
    this.sessionId = sessionId;
    this.#info = info;
    this.#signal = signal;
    const listener = { sessionChanged: this.#refresh, contextUsed: this.#showContext.bind(this) };
    this.transcript = new Transcript(sessionId, listener, signal);
    this.composer = new Composer(sessionId, (prompt) => this.#submit(prompt));
    this.composer.stop.addEventListener("click", () => hub.notify("session/cancel", { sessionId }));
    this.composer.options.append(...this.#options.elements);
    this.asks = new Asks(sessionId, signal, () => {
      if (hasKeyboard) this.composer.text.focus();
      this.#refresh();
    });
    const menu = make("div", { class: "menu", id: "actions", popover: true });
    menu.addEventListener("click", ({ target }) => {
      if (/** @type {Element} */ (target).matches("button, a")) menu.hidePopover();
    });
    const more = iconButton("more", "Session menu", { popovertarget: "actions" });
    menu.addEventListener("beforetoggle", async ({ newState }) => {
      if (newState !== "open") return;
      // Last time's items would be replaced under the pointer.
      fill(menu);
      fill(menu, ...(await menuItems(this.#info, () => this.transcript.open({ start: 0 }))));
    });
    const dock = [this.asks.element, this.#queue, this.#barred, this.composer.element];
    fill(
      main,
      bar(make("div", {}, this.#title, this.#facts), this.#status, more, menu),
      this.transcript.element,
      make("div", { class: "dock" }, ...dock),
    );
    this.#show();
    if (hasKeyboard) this.composer.text.focus();
    hub.addEventListener("changed", this.#refresh, { signal });
  }

  /** @param {{around?: number, find?: string}} where */
  open(where) {
    return Promise.all([this.transcript.open(where), this.#refresh()]);
  }

  /** Why this session cannot be driven from here, if it cannot. */
  get #barrier() {
    const { peer, share, offline } = this.#info.session._meta.acphub;
    if (hub.readOnly) return "This login can only read.";
    if (offline) return `${peer} is offline. This is the history that it last shared.`;
    if (peer && share === "list") return `${peer} shares only the list of its sessions.`;
    return peer && share !== "control" ? `${peer} shares this session for reading only.` : "";
  }

  #refresh = coalesced(async () => {
    try {
      await this.#fetchState();
    } catch (error) {
      if (!isNotFound(error)) throw error;
      // It was deleted, before or between the requests. Going to its address again says so.
      dispatchEvent(new Event("hashchange"));
    }
  });

  async #fetchState() {
    const { sessionId } = this;
    const options = { signal: this.#signal };
    this.#info = await hub.request("_acphub/info", { session: sessionId }, options);
    this.#show();
    const { peer, status } = this.#info.session._meta.acphub;
    const isQuiet = peer && (this.#barrier || !["running", "waiting"].includes(status));
    const [{ turns }] = await Promise.all([
      // A peer's queue is on that peer, which may be away.
      isQuiet ? { turns: [] } : hub.request("_acphub/queue", { sessionId }, options),
      this.asks.refresh(!this.#barrier),
    ]);
    this.#showQueue(turns);
  }

  /** @param {Block[]} prompt */
  async #submit(prompt) {
    // With its own id, a prompt that is sent again after a lost link still runs once.
    const _meta = { acphub: { turn: uniqueId() } };
    await hub.request("_acphub/submit", { sessionId: this.sessionId, prompt, _meta });
    if (!this.#signal.aborted) this.transcript.toLatest();
  }

  #show() {
    const { session: row, availableCommands } = this.#info;
    const { status, tokens, agent } = row._meta.acphub;
    const { composer } = this;
    const isBusy = status === "running" || status === "waiting";
    const used = totalOf(tokens) ? `${short(totalOf(tokens))} tokens` : "";
    setTitle(titleOf(row));
    this.#title.textContent = this.#title.title = titleOf(row);
    this.#facts.textContent = [ownerOf(row), row.cwd, used].filter(Boolean).join(" · ");
    if (this.#status.textContent !== STATUS[status]) {
      fill(this.#status, make("span", { class: "dot", "data-status": status }), STATUS[status]);
    }
    this.#barred.textContent = this.#barrier;
    composer.element.hidden = Boolean(this.#barrier);
    composer.stop.hidden = !isBusy;
    composer.text.placeholder = isBusy ? "Queue a prompt" : `Message ${agent ?? "the agent"}`;
    composer.commands = availableCommands ?? [];
    this.#options.show(this.#info);
  }

  /** @param {string} method @param {object} params */
  async #setOption(method, params) {
    try {
      await hub.request(method, { sessionId: this.sessionId, ...params });
    } finally {
      this.#options.distrust();
      this.#refresh();
    }
  }

  /** @param {{turn: string, preview: string}[]} turns */
  #showQueue(turns) {
    const shown = turns.map(({ turn }) => turn).join();
    if (shown === this.#queue.dataset.turns) return;
    this.#queue.dataset.turns = shown;
    const rows = turns.map(({ turn, preview }) => {
      const params = { sessionId: this.sessionId, turn };
      const onclick = () => hub.request("_acphub/withdraw", params, { once: true });
      return make(
        "li",
        {},
        make("span", {}, "Queued"),
        make("span", { class: "preview-text" }, preview),
        !this.#barrier && iconButton("cross", "Withdraw this prompt", { onclick }),
      );
    });
    fill(this.#queue, ...rows);
  }

  /** @param {ContextUse} usage */
  #showContext({ used, size, cost }) {
    const { context } = this.composer;
    const hasCost = typeof cost?.amount === "number" && cost.amount >= 0.005;
    const spent = hasCost ? ` · ${cost.amount.toFixed(2)} ${cost.currency}` : "";
    const percent = `${size ? Math.round((100 * used) / size) : 0}%`;
    fill(context, percent, make("span", { class: "long" }, ` of context${spent}`));
    context.title = `${used.toLocaleString()} of ${size.toLocaleString()} tokens of context${spent}`;
  }
}
