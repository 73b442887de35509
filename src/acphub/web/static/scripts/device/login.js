/** Trading a one-time code for this browser's own credential, and giving that up. */

import { fill, find, make } from "../dom.js";
import { hub } from "../hub.js";
import { dropAllImages } from "../prompts/images.js";
import { keysStarting, onChangeElsewhere, recall, remember } from "../stored.js";
import { coalesced, sleep } from "../tasks.js";
import { stopPushes } from "./push.js";

const RETRY_MILLISECONDS = 2000;
/** Keys that name a token which the hub has yet to end. */
const ENDED = "ended:";

/** @param {string} path @param {object} fields */
function post(path, fields) {
  const headers = { "Content-Type": "application/json" };
  return fetch(path, { method: "POST", headers, body: JSON.stringify(fields) });
}

/** A browser has one token: the hub ends the one before. Resolves to why it failed, or to nothing. @param {string} code */
async function signIn(code) {
  const answer = await post("login", { code, token: recall("token") }).catch(() => undefined);
  if (!answer?.ok) return answer?.text() ?? "The hub cannot be reached.";
  const { token, receipt } = await answer.json();
  remember("receipt", receipt);
  remember("token", token);
  return "";
}

/** Use the address's code, if it has one. Resolves as `signIn` does. */
export async function useLink() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const code = fields.get("login");
  if (code === null) return "";
  history.replaceState(null, "", `#${fields.get("to") ?? "/"}`);
  return signIn(code);
}

/** This takes effect here at once, and at the hub as soon as that can be reached. */
export async function signOut() {
  // A receipt can end its token, but cannot stand in for it.
  remember(ENDED + (recall("receipt") || recall("token")), "yes");
  showSignedOut("");
  for (const key of keysStarting("")) if (!key.startsWith(ENDED)) remember(key, "");
  await Promise.all([dropAllImages(), stopPushes(), finishSigningOut()]);
}

export const finishSigningOut = coalesced(async () => {
  for (const key of keysStarting(ENDED)) {
    const send = () => post("logout", { token: key.slice(ENDED.length) }).catch(() => undefined);
    while (!(await send())?.ok) await sleep(RETRY_MILLISECONDS);
    remember(key, "");
  }
});

/** Follow what other tabs, and the hub, do to the login. */
export function watchLogin() {
  onChangeElsewhere((key) => {
    if (key.startsWith(ENDED)) finishSigningOut();
    if (key !== "token") return;
    if (recall("token")) location.reload();
    else showSignedOut("");
  });
  // The dead token stays stored: erasing it could erase the one that another tab is just getting.
  hub.addEventListener("refused", () => showSignedOut("This browser's login has ended."));
}

/** @param {string} reason */
export function showSignedOut(reason) {
  hub.stop();
  const problem = make("p", { role: "alert" }, reason);
  const plain = {
    autocomplete: "one-time-code",
    autocapitalize: "characters",
    spellcheck: "false",
  };
  const input = make("input", { required: true, placeholder: "ABCD-EFGH", ...plain });
  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    problem.textContent = await signIn(input.value);
    if (!problem.textContent) location.reload();
  }
  const how = make(
    "div",
    {},
    make("h1", {}, "Sign in from your terminal"),
    make("p", {}, "Run ", make("code", {}, "acphub open"), " to get a one-time link to this page."),
    make("p", {}, "For a phone, run ", make("code", {}, "acphub open --qr"), "."),
    make(
      "form",
      { class: "sign-in", onsubmit },
      make(
        "label",
        { class: "field" },
        make("span", {}, "Or type the code from acphub open --code"),
        input,
      ),
      make("button", { class: "primary" }, "Sign in"),
    ),
    problem,
  );
  for (const each of document.querySelectorAll("#sidebar, dialog, #toasts > *")) each.remove();
  document.body.removeAttribute("data-list");
  document.title = "acphub";
  fill(find("main"), make("div", { class: "page centred" }, how));
}
