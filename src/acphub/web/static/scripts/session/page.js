/** The page of one session. */

import { openChangesOfTurns, showChangesLink } from "../changes/parts.js";
import { Transcript } from "../conversation/transcript.js";
import { setTitle } from "../device/notices.js";
import { bar, fill, hasKeyboard, iconButton, make, toast } from "../dom.js";
import { dollars, isBusy, ownerOf, price, short, stateOf, titleOf, totalOf } from "../format.js";
import { hub, isNotFound, reasonOf } from "../hub.js";
import { go } from "../navigation.js";
import { Composer } from "../prompts/composer.js";
import { outbox } from "../prompts/outbox.js";
import { Queue } from "../prompts/queue.js";
import { coalesced } from "../tasks.js";
import { changePolicy, menuItems } from "./actions.js";
import { Asks } from "./asks.js";
import { handOver } from "./fork.js";
import { Options } from "./options.js";
import { policyName } from "./policy.js";

export class SessionPage {
  #info;
  #signal;
  #hasSubagents = false;
  /** The turn that Stop is for. @type {string | undefined} */
  #turn;
  #options = new Options((method, params) => this.#setOption(method, params));
  #title = make("h1");
  #facts = make("p");
  #policy = make("button", { class: "badge", onclick: () => changePolicy(this.#info) });
  #status = make("span", { class: "status" });
  #actions = make("div", { class: "menu", id: "actions", popover: true });
  #changes = make("a", { class: "plain-button changes-link" });
  #notice = make("span");
  /** Stop, for when the composer is away with the peer. */
  #stopLater = make(
    "button",
    { class: "secondary", onclick: () => this.#stop() },
    "Stop when it is back",
  );
  #barred = make("p", {}, this.#notice, this.#stopLater);

  /** @param {HTMLElement} main @param {Info} info @param {AbortSignal} signal */
  constructor(main, info, signal) {
    const { sessionId } = info.session;
    this.sessionId = sessionId;
    this.#info = info;
    this.#signal = signal;
    const listener = { sessionChanged: this.#refresh, contextUsed: this.#showContext.bind(this) };
    this.transcript = new Transcript(sessionId, listener, signal);
    this.transcript.element.addEventListener("click", (event) => this.#actOnTurn(event));
    openChangesOfTurns(this.transcript.element, sessionId);
    this.queue = new Queue(sessionId, signal);
    this.composer = new Composer(sessionId, signal, (draft, now) =>
      outbox.add(sessionId, { ...draft, options: { now } }),
    );
    this.composer.stop.addEventListener("click", () => this.#stop());
    this.composer.options.append(...this.#options.elements);
    this.asks = new Asks(sessionId, signal, () => {
      this.#focus();
      this.#refresh();
    });
    const heading = make("div", {}, this.#title, this.#facts);
    const dock = [this.asks.element, ...this.queue.elements, this.#barred, this.composer.element];
    fill(
      main,
      bar(heading, this.#changes, this.#policy, this.#status, ...this.#menu()),
      this.transcript.element,
      make("div", { class: "dock" }, ...dock),
    );
    this.#show();
    this.#focus();
    hub.addEventListener("changed", this.#refresh, { signal });
    document.addEventListener("visibilitychange", this.#markSeen, { signal });
    this.transcript.element.addEventListener("scrollend", this.#markSeen, { capture: true });
    /** @param {any} event */
    const onAccepted = ({ detail }) => detail.place === sessionId && this.transcript.toLatest();
    outbox.addEventListener("accepted", onAccepted, { signal });
  }

  /** @param {import("../conversation/transcript.js").Where} where */
  async open(where) {
    await Promise.all([this.transcript.open(where), this.#refresh()]);
    this.#markSeen();
  }

  /** Why this session cannot be driven from here, if it cannot. */
  get #barrier() {
    const { peer, share, offline } = this.#info.session._meta.acphub;
    if (hub.readOnly) return "This login can only read.";
    if (peer && share === "list") return `${peer} shares only the list of its sessions.`;
    if (offline) return `${peer} is offline. This is the history that it last shared.`;
    return peer && share !== "control" ? `${peer} shares this session for reading only.` : "";
  }

  /** Held prompts make a session wait, too, but there is no turn to stop then. */
  get #isRunning() {
    return isBusy(this.#info.session) && (Boolean(this.#turn) || !this.queue.isHeld);
  }

  #focus() {
    if (hasKeyboard) this.composer.text.focus();
  }

  #menu() {
    const menu = this.#actions;
    menu.addEventListener("click", ({ target }) => {
      if (/** @type {Element} */ (target).matches("button, a")) menu.hidePopover();
    });
    menu.addEventListener("beforetoggle", ({ newState }) => {
      if (newState === "open") this.#fillMenu();
    });
    return [iconButton("more", "Session menu", { popovertarget: "actions" }), menu];
  }

  #fillMenu() {
    const items = menuItems({
      info: this.#info,
      isRunning: this.#isRunning,
      queued: this.queue.length,
      hasSubagents: this.#hasSubagents,
      mayDrive: !this.#barrier,
      toStart: () => this.transcript.open({ start: 0 }),
    });
    fill(this.#actions, ...items);
  }

  /** @param {string} method @param {object} params */
  #ask(method, params) {
    return hub.request(method, params, { signal: this.#signal });
  }

  #refresh = coalesced(async () => {
    const { sessionId } = this;
    try {
      this.#info = await this.#ask("_acphub/info", { session: sessionId });
      this.#show();
      this.#markSeen();
      // Not awaited: a peer's queue is on that peer, which may be slow to answer.
      this.#refreshQueue();
      const children = { _meta: { acphub: { parent: sessionId, limit: 1 } } };
      const [, listed] = await Promise.all([
        this.asks.refresh(!this.#barrier),
        this.#ask("session/list", children),
      ]);
      if (this.#hasSubagents || !listed.sessions.length) return;
      this.#hasSubagents = true;
      this.#fillMenu();
    } catch (error) {
      if (!isNotFound(error)) throw error;
      // It was deleted, before or between the requests. Going to its address again says so.
      go(location.hash);
    }
  });

  #markSeen = coalesced(async () => {
    const details = this.#info.session._meta.acphub;
    if (!details.unread || hub.readOnly || document.hidden) return;
    this.transcript.viewport.look();
    if (!this.transcript.viewport.following) return;
    // Not after a lost link, when another turn may have ended. A mark that stays does no harm.
    await hub
      .request("_acphub/seen", { sessionId: this.sessionId }, { once: true })
      .catch(() => {});
  });

  #refreshQueue = coalesced(async () => {
    const { share, status } = this.#info.session._meta.acphub;
    /** @type {{turns: QueuedTurn[], running?: string | null}} */
    let queue = { turns: [] };
    try {
      const { sessionId } = this;
      const mayHaveOne = share !== "list" && (status === "running" || status === "waiting");
      if (mayHaveOne) queue = await this.#ask("_acphub/queue", { sessionId });
    } catch (error) {
      // The session's row is about to say the same.
      const isNews = ["peer_offline", "not_shared"].includes(reasonOf(error));
      if (!isNews && !isNotFound(error)) throw error;
    }
    this.#turn = queue.running ?? queue.turns.find(({ held }) => !held)?.turn;
    this.queue.show(queue.turns, !this.#barrier);
    this.#show();
  });

  async #stop() {
    const { stop } = this.composer;
    const turn = this.#turn;
    this.#focus();
    stop.disabled = true;
    try {
      // With its turn's id it can wait for the link, and never stops a later turn.
      const params = { sessionId: this.sessionId, _meta: { acphub: { turn } } };
      const { pending } = await hub.request("session/cancel", params, { once: !turn });
      if (pending)
        toast(`The turn will stop when ${this.#info.session._meta.acphub.peer} is back.`, 10);
    } finally {
      stop.disabled = false;
    }
  }

  /** @param {Event} event */
  async #actOnTurn({ target }) {
    const { sessionId } = this;
    const button = /** @type {Element} */ (target).closest("button[data-position]");
    if (!(button instanceof HTMLElement)) return;
    const position = Number(button.dataset.position);
    if (button.dataset.action === "fork") {
      const { turn } = await this.#ask("_acphub/view/turn", { sessionId, position });
      await handOver(this.#info.session, turn);
    } else if (button.dataset.action === "retry") {
      const options = { fromSummary: "fromSummary" in button.dataset };
      outbox.add(sessionId, { again: position, options });
      this.#focus();
    }
  }

  #show() {
    const { session: row, availableCommands, policy } = this.#info;
    const details = row._meta.acphub;
    const { tokens, agent, peer, limit, offline, share } = details;
    const { composer } = this;
    const { status, words } = stateOf(row);
    const used = totalOf(tokens) ? `${short(totalOf(tokens))} tokens` : "";
    setTitle(titleOf(row));
    this.#title.textContent = this.#title.title = titleOf(row);
    showChangesLink(this.#changes, row);
    this.#facts.textContent = [
      ownerOf(row),
      details.project ?? row.cwd,
      details.branch,
      used,
      details.cost != null && dollars(details),
    ]
      .filter(Boolean)
      .join(" · ");
    if (this.#status.textContent !== words) {
      fill(
        this.#status,
        make("span", { class: "dot", "data-status": status }),
        make("span", {}, words),
      );
    }
    this.#policy.hidden = policy === "ask" || Boolean(peer);
    this.#policy.disabled = hub.readOnly;
    this.#policy.dataset.policy = policy;
    this.#policy.textContent = policyName(policy);
    this.#policy.title = `Permissions: ${policyName(policy)}`;
    this.#notice.textContent = this.#barrier || (limit ? `The agent reports: ${limit}` : "");
    this.#barred.hidden = !this.#notice.textContent;
    this.#stopLater.hidden = !(offline && share === "control" && this.#turn) || hub.readOnly;
    this.transcript.element.toggleAttribute("data-peer", Boolean(peer));
    this.transcript.element.toggleAttribute("data-barred", Boolean(this.#barrier));
    composer.element.hidden = Boolean(this.#barrier);
    if (!this.#isRunning && document.activeElement === composer.stop) this.#focus();
    composer.stop.hidden = composer.now.hidden = !this.#isRunning;
    const greeting = `Message ${agent ?? "the agent"}`;
    composer.text.placeholder = this.#isRunning ? "Queue a prompt" : greeting;
    composer.commands = availableCommands ?? [];
    this.#options.show(this.#info);
  }

  /** @param {string} method @param {object} params */
  async #setOption(method, params) {
    try {
      await hub.request(method, { sessionId: this.sessionId, ...params }, { once: true });
    } finally {
      this.#options.distrust();
      if (!hub.isUp) this.#options.show(this.#info);
      this.#refresh();
    }
  }

  /** @param {ContextUse} usage */
  #showContext({ used, size, cost }) {
    const { context } = this.composer;
    const hasCost = typeof cost?.amount === "number" && cost.amount >= 0.005;
    const spent = hasCost ? ` · ${price(cost.amount, cost.currency)}` : "";
    const percent = `${size ? Math.round((100 * used) / size) : 0}%`;
    fill(context, percent, make("span", { class: "long" }, ` of context${spent}`));
    context.title = `${used.toLocaleString()} of ${size.toLocaleString()} tokens of context${spent}`;
  }
}
