/** Going from page to page, and what each entry of the browser's history remembers. */

import { uniqueId } from "./tasks.js";

/** @type {Map<string, object>} */
const memories = new Map();

/** An object in which the present page can keep its place, for when Back returns to it. */
export function memoryOfEntry() {
  if (!history.state) history.replaceState(uniqueId(), "");
  const memory = memories.get(history.state) ?? {};
  memories.set(history.state, memory);
  return memory;
}

/** Change the address, and stay on the page. @param {string} address */
export const correctAddress = (address) => history.replaceState(history.state, "", address);

/**
 * Show a page. A session whose `info` is given shows before this returns, so no key press is lost.
 * @param {string} address @param {Info} [info]
 */
export function go(address, info) {
  if (address !== location.hash) history.pushState(null, "", address);
  dispatchEvent(new CustomEvent("navigated", { detail: info }));
}
