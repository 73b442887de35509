/** Numbers, times and rows in words. */

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const money = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const month = new Intl.DateTimeFormat(undefined, { month: "short", year: "numeric" });
const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @type {Record<Status, string>} */
const STATUS = {
  waiting: "Needs you",
  running: "Running",
  idle: "Idle",
  failed: "Failed",
  closed: "Closed",
};

/** A row's status and its name. An offline peer's last status says nothing of now. @param {Row} row */
export function stateOf(row) {
  const { status, offline, share, outcome, limit } = row._meta.acphub;
  if (offline) return { status: "closed", words: "Offline" };
  if (status === "running" && limit) return { status, words: "At a limit" };
  if (status === "idle" && outcome === "cancelled") return { status, words: "Stopped" };
  const isOthers = status === "waiting" && share && share !== "control";
  return isOthers ? { status: "running", words: "Waiting" } : { status, words: STATUS[status] };
}

/** @param {Row} row */
export const isBusy = (row) => ["running", "waiting"].includes(stateOf(row).status);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) =>
  `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} count */
export const short = (count) => compact.format(count);

/** @param {Date} date */
export const dayOf = (date) => day.format(date);

/** @param {Date} date */
export const monthOf = (date) => month.format(date);

/** A `+` says that some tokens have no price. Empty if there was no usage. @param {Priced} sum */
export function dollars({ cost, unpriced }) {
  if (cost == null) return unpriced ? "Unpriced" : "";
  return `${cost > 0 && cost < 0.005 ? "<$0.01" : money.format(cost)}${unpriced ? "+" : ""}`;
}

/** An agent may name any currency. @param {number} amount @param {string} currency */
export function price(amount, currency) {
  return currency === "USD" ? money.format(amount) : `${amount.toFixed(2)} ${currency}`;
}

/** @param {string | number} time */
export const momentOf = (time) => moment.format(new Date(time));

/** @param {string | number} time */
export function ago(time) {
  const date = new Date(time);
  const minutes = Math.floor((Date.now() - date.getTime()) / 60_000);
  if (Number.isNaN(minutes)) return "";
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h`;
  return (minutes < 300 * 24 * 60 ? day : month).format(date);
}

/** @param {Tokens | null | undefined} tokens */
export function totalOf(tokens) {
  return Object.values(tokens ?? {})
    .map(Number)
    .reduce((sum, count) => sum + count, 0);
}

/** @param {Row} row */
export const titleOf = (row) => row._meta.acphub.name || row.title || "New session";

/** Its agent, and its machine if that is not this one. @param {Row} row */
export function ownerOf(row) {
  const { agent, peer, offline } = row._meta.acphub;
  return [agent, peer && `on ${peer}`, offline && "(offline)"].filter(Boolean).join(" ");
}

/** What to say of results from an index that has not caught up. @param {Behind} behind */
export const lagOf = ({ percent, problem }) =>
  `This may be incomplete. ${problem ?? `The index is ${percent}% built.`}`;

/** @param {string} id @param {number} [position] @param {string[]} words To find there. */
export function addressOf(id, position, words = []) {
  const place = position === undefined ? "" : `/${position}`;
  const query = new URLSearchParams(words.map((word) => ["find", word]));
  return `#/s/${encodeURIComponent(id)}${place}${words.length ? `?${query}` : ""}`;
}
