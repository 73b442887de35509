/**
 * What this browser keeps. Local storage belongs to one origin, port included, which is why the
 * credential is here and not in a cookie.
 */

/** @param {string} key */
export const recall = (key) => localStorage.getItem(`acphub:${key}`) ?? "";

/** An empty value forgets the key. @param {string} key @param {string} value */
export function remember(key, value) {
  try {
    if (value) localStorage.setItem(`acphub:${key}`, value);
    else localStorage.removeItem(`acphub:${key}`);
  } catch (error) {
    // A draft of megabytes does not fit, and must not stop its author from typing.
    console.warn("Cannot keep", key, error);
  }
}

export function forgetAll() {
  for (const key of Object.keys(localStorage)) {
    if (key.startsWith("acphub:")) localStorage.removeItem(key);
  }
}
