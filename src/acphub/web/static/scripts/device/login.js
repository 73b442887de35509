/** Trading a one-time link for this browser's own credential. */

import { fill, find, make } from "../dom.js";
import { forgetAll, recall, remember } from "../stored.js";

/** @param {string} path @param {object} fields */
function post(path, fields) {
  const headers = { "Content-Type": "application/json" };
  const body = JSON.stringify({ token: recall("token"), ...fields });
  return fetch(path, { method: "POST", headers, body });
}

/** Use the address's code, if it has one. Resolves to why that failed, or to nothing. */
export async function useLink() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const code = fields.get("login");
  if (code === null) return "";
  history.replaceState(null, "", `#${fields.get("to") ?? "/"}`);
  const answer = await post("login", { code });
  if (!answer.ok) return answer.text();
  remember("token", (await answer.json()).token);
  return "";
}

export async function signOut() {
  const answer = await post("logout", {});
  if (!answer.ok) throw new Error(await answer.text());
  forgetAll();
  location.reload();
}

/** @param {string} reason */
export function showSignedOut(reason) {
  const how = make(
    "div",
    {},
    make("h1", {}, "Sign in from your terminal"),
    reason && make("p", { role: "alert" }, reason),
    make("p", {}, "Run ", make("code", {}, "acphub open"), " to get a one-time link to this page."),
    make("p", {}, "For a phone, run ", make("code", {}, "acphub open --qr"), "."),
  );
  fill(find("main"), make("div", { class: "page centred" }, how));
}
