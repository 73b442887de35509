/**
 * Prompts from Send until the hub has them. A prompt is in exactly one place at a time:
 *
 *     a draft ──Send──> the outbox ──accepted──> the hub
 *        ^──── refused or withdrawn ───┘
 *
 * Here it is stored with its session and its turn id. So it can be sent again after a lost link or
 * a reload, and from any tab, and it still runs once and in that session. It goes back to a draft
 * only on the hub's word, never because a reply is missing.
 */

import { toast } from "../dom.js";
import { hub, isNotFound, isUncertain, reasonOf } from "../hub.js";
import { keysStarting, onChangeElsewhere, recallJson, rememberJson } from "../stored.js";
import { sleep, uniqueId } from "../tasks.js";
import { addToDraft, NEW_SESSION } from "./drafts.js";
import { dropImage, imageUrl } from "./images.js";

/** An older prompt waits for its author, who may no longer want it. */
const STALE_MILLISECONDS = 60 * 60 * 1000;
const RETRY_MILLISECONDS = 1000;
const ONCE = { once: true };

/** @param {string} turn @returns {Outgoing | undefined} */
const stored = (turn) => recallJson(`outbox:${turn}`);

/** @param {Outgoing} prompt */
export const isStale = (prompt) =>
  !prompt.isWithdrawn && Date.now() - prompt.at > STALE_MILLISECONDS;

/** Events: `changed`; `started`, `accepted` and `refused`, whose `detail` has the `place`. */
class Outbox extends EventTarget {
  /** The places whose prompts this tab is sending. @type {Set<string>} */
  #sending = new Set();

  start() {
    onChangeElsewhere((key) => key.startsWith("outbox:") && this.#tell("changed"));
    hub.addEventListener("up", () => this.#sendAll());
    this.#sendAll();
  }

  /** In the order of their sending. @param {string} [place] */
  prompts(place) {
    return /** @type {Outgoing[]} */ (keysStarting("outbox:").map(recallJson))
      .filter((prompt) => prompt && (place === undefined || prompt.place === place))
      .sort((a, b) => a.at - b.at);
  }

  /** Returns the turn's id. @param {string} place @param {Partial<Outgoing>} content */
  add(place, content) {
    const turn = uniqueId();
    this.#keep(turn, { text: "", images: [], ...content, turn, place, at: Date.now() });
    this.#sendAll();
    return turn;
  }

  /** Send a stale prompt after all. @param {string} turn */
  renew(turn) {
    this.#change(turn, { at: Date.now() });
    this.#sendAll();
  }

  /** @param {string} turn */
  withdraw(turn) {
    if (stored(turn)?.mayHaveArrived) this.#change(turn, { isWithdrawn: true });
    else this.#giveBack(turn, "");
    this.#sendAll();
  }

  #sendAll() {
    for (const { place } of this.prompts()) if (!this.#sending.has(place)) this.#sendEach(place);
  }

  /** @param {string} place */
  async #sendEach(place) {
    this.#sending.add(place);
    while (hub.isUp && !hub.readOnly) {
      const ready = this.prompts(place).filter((each) => !isStale(each));
      const prompt = ready.find((each) => each.isWithdrawn) ?? ready[0];
      if (!prompt) break;
      try {
        await (prompt.isWithdrawn ? this.#recall(prompt) : this.#advance(prompt));
      } catch (error) {
        if (isUncertain(error)) {
          this.#change(prompt.turn, { isDelayed: true });
          await sleep(RETRY_MILLISECONDS);
        } else this.#refuse(prompt, /** @type {Error} */ (error));
      }
    }
    this.#sending.delete(place);
  }

  /** Take a prompt one step on. Each step is safe to repeat. @param {Outgoing} prompt */
  async #advance(prompt) {
    const { turn, place: sessionId, start, settings = [], options } = prompt;
    if (start) {
      const _meta = { acphub: { ...start.options, key: turn, follow: false } };
      const made = await hub.request(
        "session/new",
        { cwd: start.cwd, mcpServers: [], _meta },
        ONCE,
      );
      this.#change(turn, { place: made.sessionId, start: undefined });
      this.#tell("started", { ...prompt, place: made.sessionId });
      this.#sendAll();
    } else if (settings.length) {
      const [[method, params], ...rest] = settings;
      await hub.request(method, { sessionId, ...params }, ONCE);
      this.#change(turn, { settings: rest });
    } else {
      const blocks = await blocksOf(prompt);
      if (!hub.isUp || !this.#change(turn, { mayHaveArrived: true })) return;
      const params = { sessionId, prompt: blocks, _meta: { acphub: { ...options, turn } } };
      if (blocks.length) await hub.request("_acphub/submit", params, ONCE);
      if (!stored(turn)?.isWithdrawn) this.#accept(prompt);
    }
  }

  /** @param {Outgoing} prompt */
  async #recall(prompt) {
    const { turn, place: sessionId } = prompt;
    try {
      await hub.request("_acphub/withdraw", { sessionId, turn }, ONCE);
    } catch (error) {
      if (reasonOf(error) === "turn_started") {
        toast("It was too late to withdraw that prompt: its turn has begun.", 10);
        return this.#accept(prompt);
      }
      if (!isNotFound(error)) throw error;
    }
    this.#giveBack(turn, "");
  }

  /** @param {Outgoing} prompt */
  #accept(prompt) {
    this.#keep(prompt.turn, undefined);
    this.#tell("accepted", prompt);
    prompt.images.forEach(dropImage);
  }

  /** The prompts behind it may count on it, so they do not go either. @param {Outgoing} prompt @param {Error} error */
  #refuse({ turn, place, mayHaveArrived }, error) {
    const isUnsent = (/** @type {Outgoing} */ each) => each.turn === turn || !each.mayHaveArrived;
    const isGone = isNotFound(error) && place !== NEW_SESSION;
    const doubt = "This may have gone out earlier, so check the conversation.";
    const verdict = mayHaveArrived && !isGone ? doubt : "Not sent:";
    for (const each of this.prompts(place).filter(isUnsent).reverse()) {
      this.#giveBack(each.turn, `${verdict} ${error.message}`, isGone ? NEW_SESSION : place);
    }
    this.#tell("refused", { place: isGone ? NEW_SESSION : place, error });
  }

  /** @param {string} turn @param {string} problem @param {string} [place] */
  #giveBack(turn, problem, place) {
    const prompt = stored(turn);
    if (!prompt) return;
    this.#keep(turn, undefined);
    addToDraft(place ?? prompt.place, { ...prompt, problem });
  }

  /** Returns whether the prompt is still here. @param {string} turn @param {Partial<Outgoing>} change */
  #change(turn, change) {
    const prompt = stored(turn);
    if (prompt) this.#keep(turn, { ...prompt, ...change });
    return Boolean(prompt);
  }

  /** @param {string} turn @param {Outgoing | undefined} prompt */
  #keep(turn, prompt) {
    rememberJson(`outbox:${turn}`, prompt);
    this.#tell("changed");
  }

  /** @param {string} name @param {unknown} [detail] */
  #tell(name, detail) {
    this.dispatchEvent(new CustomEvent(name, { detail }));
  }
}

/** @param {Outgoing} prompt @returns {Promise<Block[]>} */
async function blocksOf({ place: sessionId, text, images, again }) {
  if (again !== undefined) {
    return (await hub.request("_acphub/view/prompt", { sessionId, position: again }, ONCE)).prompt;
  }
  /** @type {Block[]} */
  const blocks = text.trim() ? [{ type: "text", text: text.trimEnd() }] : [];
  for (const url of await Promise.all(images.map(imageUrl))) {
    if (!url) throw new Error("The browser has lost one of the images. Attach it again.");
    const [head, data] = url.split(";base64,");
    blocks.push({ type: "image", mimeType: head.slice("data:".length), data });
  }
  return blocks;
}

export const outbox = new Outbox();
