/** Signs in, connects, and shows the page that the address names. */

import { showSignedOut, useLink } from "./device/login.js";
import { setTitle } from "./device/notices.js";
import { installSettings, setTheme } from "./device/settings.js";
import { bar, fill, find, make, toast } from "./dom.js";
import { addressOf } from "./format.js";
import { hub, isNotFound } from "./hub.js";
import { showSearch } from "./search.js";
import { SessionPage } from "./session/page.js";
import { Sidebar } from "./sidebar.js";
import { showStart } from "./start.js";
import { recall, remember } from "./stored.js";
import { sleep } from "./tasks.js";
import { showUsage } from "./usage.js";

const LIST_MILLISECONDS = 200;

const main = find("main");
let page = new AbortController();

/** @param {Sidebar} sidebar */
async function route(sidebar) {
  page.abort();
  page = new AbortController();
  const { signal } = page;
  try {
    await showPage(sidebar, signal);
  } catch (error) {
    if (!signal.aborted && !isAbort(error)) showProblem(/** @type {Error} */ (error));
  }
}

/** @param {Sidebar} sidebar @param {AbortSignal} signal */
async function showPage(sidebar, signal) {
  const [path, search] = location.hash.slice(1).split("?");
  const [, name = "", session, position] = path.split("/").map(decodeURIComponent);
  const query = new URLSearchParams(search);
  document.body.toggleAttribute("data-list", name === "");
  sidebar.select(name === "s" ? session : "");
  setTitle({ search: "Search", usage: "Usage" }[name] ?? "");
  if (name === "search") return showSearch(main, signal, query);
  if (name === "usage") return showUsage(main, signal, query);
  if (name !== "s") return showStart(main, signal);
  /** @type {Info} */
  const info = await hub.request("_acphub/info", { session }, { signal });
  const { sessionId } = info.session;
  const around = /^\d+$/.test(position) ? Number(position) : undefined;
  const text = query.get("find") ?? "";
  if (sessionId !== session) history.replaceState(null, "", addressOf(sessionId, around, text));
  sidebar.select(sessionId);
  return new SessionPage(main, info, signal).open({ around, find: text });
}

/** @param {Error} error */
function showProblem(error) {
  page.abort();
  const content = make(
    "div",
    { role: "alert" },
    make("h2", {}, isNotFound(error) ? "This session is not here" : "This page cannot be shown"),
    make("p", {}, error.message),
    make("p", {}, make("a", { href: "#/" }, "Back to the sessions")),
  );
  fill(main, bar("acphub"), make("div", { class: "page centred" }, content));
}

/** Leaving a page aborts its requests, which is no fault. @param {unknown} error */
function isAbort(error) {
  return error instanceof DOMException && error.name === "AbortError";
}

/** Every failed action ends here, so none fails in silence. @param {unknown} error */
function report(error) {
  if (!isAbort(error)) toast(error instanceof Error ? error.message : String(error), 10);
}

async function watchSessions() {
  /** @type {{revision?: number, problem?: string | null}} */
  let known = {};
  /** @type {HTMLElement | undefined} */
  let notice;
  for (; ; await sleep(LIST_MILLISECONDS)) {
    const state = await hub.request("_acphub/view/changed", { revision: known.revision });
    if (state.revision !== known.revision) hub.dispatchEvent(new Event("changed"));
    if (state.problem !== known.problem) {
      notice?.remove();
      if (state.problem) notice = toast(state.problem, Number.POSITIVE_INFINITY);
    }
    known = state;
  }
}

function watchLink() {
  let timer = 0;
  /** @type {HTMLElement | undefined} */
  let notice;
  hub.addEventListener("down", () => {
    timer ||= setTimeout(() => {
      notice = toast("The hub cannot be reached. Reconnecting…", Number.POSITIVE_INFINITY);
    }, 1000);
  });
  hub.addEventListener("up", () => {
    clearTimeout(timer);
    timer = 0;
    notice?.remove();
  });
  hub.addEventListener("refused", () => {
    remember("token", "");
    location.reload();
  });
}

async function start() {
  setTheme();
  // A new link may open in a tab that already has this page.
  addEventListener("hashchange", (event) => {
    if (!location.hash.startsWith("#login=")) return;
    event.stopImmediatePropagation();
    location.reload();
  });
  const failure = await useLink();
  if (!recall("token")) return showSignedOut(failure);
  watchLink();
  hub.start();
  await new Promise((resolve) => hub.addEventListener("up", resolve, { once: true }));
  find("#sidebar").hidden = false;
  find("#new").hidden = hub.readOnly;
  const sidebar = new Sidebar();
  installSettings(sidebar);
  addEventListener("hashchange", () => route(sidebar));
  return Promise.all([route(sidebar), watchSessions()]);
}

addEventListener("error", ({ error }) => error && report(error));
addEventListener("unhandledrejection", (event) => {
  // Any request can find that its session was deleted meanwhile. That is news, not a fault.
  if (isAbort(event.reason) || isNotFound(event.reason)) event.preventDefault();
  report(event.reason);
});
start();
