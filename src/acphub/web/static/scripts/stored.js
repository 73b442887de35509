/**
 * What this browser keeps. Local storage belongs to one origin, port included, which is why the
 * credential is here and not in a cookie.
 */

const PREFIX = "acphub:";

/** Values that did not fit, such as a draft of megabytes. They last as long as the tab. */
const overflow = /** @type {Map<string, string>} */ (new Map());

/** @param {string} key */
export const recall = (key) => overflow.get(key) ?? localStorage.getItem(PREFIX + key) ?? "";

/** An empty value forgets the key. @param {string} key @param {string} value */
export function remember(key, value) {
  overflow.delete(key);
  try {
    if (value) localStorage.setItem(PREFIX + key, value);
    else localStorage.removeItem(PREFIX + key);
  } catch {
    localStorage.removeItem(PREFIX + key);
    overflow.set(key, value);
  }
}

/** @param {string} key @returns {any} */
export const recallJson = (key) => JSON.parse(recall(key) || "null") ?? undefined;

/** `undefined` forgets the key. @param {string} key @param {unknown} value */
export const rememberJson = (key, value) => remember(key, JSON.stringify(value) ?? "");

/** @param {string} start */
export function keysStarting(start) {
  const ours = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  const keys = [...ours.map((key) => key.slice(PREFIX.length)), ...overflow.keys()];
  return keys.filter((key) => key.startsWith(start));
}

/** @param {(key: string) => unknown} listener Gets each key that another tab changes. */
export function onChangeElsewhere(listener) {
  addEventListener("storage", ({ key }) => {
    if (key?.startsWith(PREFIX)) listener(key.slice(PREFIX.length));
  });
}
