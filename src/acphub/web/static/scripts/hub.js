/** The WebSocket to the hub. It reconnects by itself, and requests outlive a lost link. */

const MAX_RETRY_MILLISECONDS = 4000;
const PING_MILLISECONDS = 20_000;
const PONG_MILLISECONDS = 5000;
/** More than a ping takes. */
const PROGRESS_BYTES = 1024;

class HubError extends Error {
  /** @param {{code: number, message: string, data?: any}} error */
  constructor({ code, message, data }) {
    const details = typeof data?.details === "string" ? `: ${data.details}` : "";
    super(message + details);
    this.code = code;
    this.reason = data?.acphub?.reason;
  }
}

class LinkError extends Error {}

/** @param {unknown} error @returns {string} */
export const reasonOf = (error) => (error instanceof HubError && error.reason) || "";

/** Whether the request may have taken effect all the same. @param {unknown} error */
export const isUncertain = (error) =>
  error instanceof LinkError || reasonOf(error) === "peer_offline";

/** @param {unknown} error */
export const isNotFound = (error) => error instanceof HubError && error.code === -32002;

/**
 * @typedef {object} Request
 * @property {string} message
 * @property {boolean} once It is not safe to repeat.
 * @property {(result: any) => void} resolve
 * @property {(error: unknown) => void} reject
 */

/**
 * Events: `up`, `down`, `refused` (the credential is no good), `changed` (some session did), and
 * the method of each notification.
 */
class Hub extends EventTarget {
  readOnly = false;
  token = "";
  #running = new AbortController();
  /** @type {WebSocket | undefined} */
  #socket;
  #isUp = false;
  #lastId = 0;
  #failures = 0;
  #retry = 0;
  #heard = 0;
  /** A pong waits behind a large reply, so a slow link gets longer each time that it seems dead. */
  #patience = PONG_MILLISECONDS;
  /** @type {Map<number, Request>} */
  #requests = new Map();

  /** Aborts at `stop`. */
  get signal() {
    return this.#running.signal;
  }

  get isUp() {
    return this.#isUp;
  }

  /** @param {string} token */
  start(token) {
    const { signal } = this.#running;
    this.token = token;
    this.#connect();
    // After sleep a socket can look open for minutes, though nothing is at its other end.
    const timer = setInterval(() => this.#check(), PING_MILLISECONDS);
    signal.addEventListener("abort", () => clearInterval(timer));
    addEventListener("online", () => this.#check(), { signal });
    const onShown = () => document.hidden || this.#check();
    document.addEventListener("visibilitychange", onShown, { signal });
  }

  /** For good. Requests that are open never end. */
  stop() {
    this.#running.abort();
    clearTimeout(this.#retry);
    this.#close();
  }

  /**
   * The request is sent again after a reconnect, unless it is marked `once`.
   * @param {string} method
   * @param {object} params
   * @param {{signal?: AbortSignal, once?: boolean}} options
   * @returns {Promise<any>}
   */
  request(method, params = {}, { signal, once = false } = {}) {
    const id = ++this.#lastId;
    const cancel = () => {
      this.#requests.get(id)?.reject(signal?.reason);
      if (this.#isUp) this.notify("$/cancel_request", { requestId: id });
    };
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      if (once) this.#requireLink();
      const message = JSON.stringify({ jsonrpc: "2.0", id, method, params });
      this.#requests.set(id, { message, once, resolve, reject });
      signal?.addEventListener("abort", cancel);
      if (this.#isUp) this.#socket?.send(message);
    }).finally(() => {
      this.#requests.delete(id);
      signal?.removeEventListener("abort", cancel);
    });
  }

  /** @param {string} method @param {object} params */
  notify(method, params) {
    this.#requireLink();
    this.#socket?.send(JSON.stringify({ jsonrpc: "2.0", method, params }));
  }

  #requireLink() {
    if (!this.#isUp) throw new LinkError("The hub cannot be reached just now.");
  }

  #connect() {
    clearTimeout(this.#retry);
    const url = new URL("acp", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = new WebSocket(url, ["acp", `bearer.${this.token}`]);
    this.#socket = socket;
    const acphub = { probe: false, asks: false, label: "web" };
    const clientCapabilities = { elicitation: { form: {}, url: {} } };
    const params = { protocolVersion: 1, clientCapabilities, _meta: { acphub } };
    socket.onopen = () =>
      socket.send(JSON.stringify({ jsonrpc: "2.0", id: 0, method: "initialize", params }));
    socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    socket.onclose = () => this.#lost();
  }

  /** @param {{id?: number, method?: string, params?: any, result?: any, error?: any}} message */
  #receive({ id, method, params, result, error }) {
    this.#heard = Date.now();
    if (method !== undefined || id === undefined) {
      this.dispatchEvent(new CustomEvent(String(method), { detail: params }));
    } else if (id === 0) {
      this.readOnly = Boolean(result?._meta?.acphub?.readOnly);
      this.#isUp = true;
      this.#failures = 0;
      for (const { message } of this.#requests.values()) this.#socket?.send(message);
      this.dispatchEvent(new Event("up"));
    } else if (error) {
      this.#requests.get(id)?.reject(new HubError(error));
    } else {
      this.#requests.get(id)?.resolve(result);
    }
  }

  #close() {
    if (this.#socket) this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket?.close();
    this.#socket = undefined;
    this.#isUp = false;
  }

  async #lost() {
    if (!this.#socket) return;
    this.#close();
    for (const { once, reject } of this.#requests.values()) {
      if (once) reject(new LinkError("The link to the hub broke. Check whether that took effect."));
    }
    this.dispatchEvent(new Event("down"));
    const delay = Math.min(100 * 2 ** this.#failures++, MAX_RETRY_MILLISECONDS);
    this.#retry = setTimeout(() => this.#connect(), delay);
    // A browser does not say why a WebSocket was refused.
    const headers = { Authorization: `Bearer ${this.token}` };
    const answer = await fetch("acp", { headers }).catch(() => undefined);
    if (answer?.status === 401) this.dispatchEvent(new Event("refused"));
  }

  #check() {
    const socket = this.#socket;
    const asked = Date.now();
    if (!socket) return this.#connect();
    const wasUp = this.#isUp;
    const onPong = () => {
      this.#patience = PONG_MILLISECONDS;
    };
    if (wasUp) this.request("_acphub/ping", {}, { once: true }).then(onPong, () => {});
    /** @param {number} unsent */
    const judge = (unsent) => {
      if (this.#socket !== socket || this.#heard >= asked) return;
      // A ping waits behind an upload, which is a sign of life for as long as it moves.
      const isMoving = unsent - socket.bufferedAmount > PROGRESS_BYTES;
      if (isMoving) return void setTimeout(judge, this.#patience, socket.bufferedAmount);
      if (wasUp) this.#patience *= 4;
      this.#lost();
    };
    setTimeout(judge, this.#patience, socket.bufferedAmount);
  }
}

export const hub = new Hub();
