/** Telling someone who is not looking that a session needs them. */

import { announce } from "../dom.js";
import { addressOf, titleOf } from "../format.js";
import { recall, remember } from "../stored.js";

let title = "";
/** The waiting sessions, with the notification of each that got one. */
const waiting = /** @type {Map<string, Notification | undefined>} */ (new Map());

/** @param {string} text */
export function setTitle(text) {
  title = text;
  const count = waiting.size ? `(${waiting.size}) ` : "";
  document.title = `${count}${title ? `${title} · ` : ""}acphub`;
}

export const canNotify = "Notification" in window && isSecureContext;

/** Browsers take this only from a click or a key press. */
export function askToNotify({ onlyOnce = false } = {}) {
  if (!canNotify || (onlyOnce && recall("asked-to-notify"))) return undefined;
  remember("asked-to-notify", "yes");
  return Notification.requestPermission();
}

/** @param {Row[]} rows */
export function noteWaiting(rows) {
  for (const [id, notification] of waiting) {
    if (rows.some((row) => row.sessionId === id)) continue;
    notification?.close();
    waiting.delete(id);
  }
  for (const row of rows.filter((each) => !waiting.has(each.sessionId))) {
    if (!location.hash.startsWith(addressOf(row.sessionId))) announce(`${titleOf(row)} needs you`);
    waiting.set(row.sessionId, document.hidden ? notify(row) : undefined);
  }
  setTitle(title);
}

/** @param {Row} row */
function notify(row) {
  if (!canNotify || Notification.permission !== "granted" || recall("push")) return undefined;
  try {
    const notification = new Notification(`${row._meta.acphub.agent ?? "An agent"} needs you`, {
      body: titleOf(row),
      tag: row.sessionId,
    });
    notification.onclick = () => {
      focus();
      location.hash = addressOf(row.sessionId);
    };
    return notification;
  } catch {
    return undefined; // Chrome on Android allows them only from a service worker.
  }
}
