/** Signs in, connects, and shows the page that the address names. */

import { showChanges } from "./changes/page.js";
import { ignoreRepeats } from "./clicks.js";
import { finishSigningOut, showSignedOut, useLink, watchLogin } from "./device/login.js";
import { setTitle } from "./device/notices.js";
import { startPushes } from "./device/push.js";
import { installSettings, setTheme } from "./device/settings.js";
import { bar, fill, find, make, toast } from "./dom.js";
import { addressOf } from "./format.js";
import { hub, isNotFound } from "./hub.js";
import { correctAddress, memoryOfEntry } from "./navigation.js";
import { NEW_SESSION } from "./prompts/drafts.js";
import { outbox } from "./prompts/outbox.js";
import { showSearch } from "./search.js";
import { SessionPage } from "./session/page.js";
import { Sidebar } from "./sidebar.js";
import { showStart } from "./start.js";
import { recall } from "./stored.js";
import { sleep } from "./tasks.js";
import { showUsage } from "./usage.js";

const LIST_MILLISECONDS = 200;
/** A page that takes longer than this to open says so. */
const OPENING_MILLISECONDS = 150;

const main = find("main");
let page = new AbortController();

/** @param {Sidebar} sidebar @param {Info} [info] */
async function route(sidebar, info) {
  page.abort();
  page = new AbortController();
  const { signal } = page;
  for (const each of document.querySelectorAll("dialog")) each.close();
  for (const each of document.querySelectorAll("#toasts > [role=alert]")) each.remove();
  // Nothing more may be done in the page that was left, however long the next one takes.
  const left = [...main.children];
  for (const each of left) each.toggleAttribute("inert", true);
  setTimeout(() => {
    if (signal.aborted || left[0] !== main.children[0]) return;
    fill(
      main,
      make(
        "p",
        { class: "nothing opening" },
        "Opening… ",
        make("a", { href: "#/" }, "All sessions"),
      ),
    );
  }, OPENING_MILLISECONDS);
  try {
    await showPage(sidebar, signal, info);
  } catch (error) {
    if (!signal.aborted && !isAbort(error)) showProblem(/** @type {Error} */ (error));
  }
}

/** @param {Sidebar} sidebar @param {AbortSignal} signal @param {Info} [known] */
async function showPage(sidebar, signal, known) {
  const [path, search] = location.hash.slice(1).split("?");
  const [, name = "", session, position] = path.split("/").map(decodeURIComponent);
  const query = new URLSearchParams(search);
  /** @type {{where?: import("./conversation/transcript.js").Where}} */
  const memory = memoryOfEntry();
  document.body.toggleAttribute("data-list", name === "");
  sidebar.select(["s", "changes"].includes(name) ? session : "");
  setTitle({ search: "Search", usage: "Usage" }[name] ?? "");
  if (name === "search") return showSearch(main, signal, query);
  if (name === "usage") return showUsage(main, signal, query);
  if (name === "changes") return showChanges(main, signal, session, query);
  if (name !== "s") return showStart(main, signal);
  /** @type {Info} */
  const info = known ?? (await hub.request("_acphub/info", { session }, { signal }));
  const { sessionId } = info.session;
  const around = /^\d+$/.test(position) ? Number(position) : undefined;
  const words = query.getAll("find");
  if (sessionId !== session) correctAddress(addressOf(sessionId, around, words));
  sidebar.select(sessionId);
  const shown = new SessionPage(main, info, signal);
  await shown.open(memory.where ?? { around, find: words });
  signal.addEventListener("abort", () => {
    memory.where = shown.transcript.place();
  });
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
  if (isAbort(error)) return;
  const message = error instanceof Error ? error.message : String(error);
  toast(message, Number.POSITIVE_INFINITY).role = "alert";
}

/** A composer that shows has the reason in it. @param {any} event */
function reportRefusal({ detail: { place, error } }) {
  const href = place === NEW_SESSION ? "#/new" : addressOf(place);
  if (main.querySelector(".composer:not([hidden]) .problem:not(:empty)")) return;
  const link = make("a", { href }, "Open the draft");
  const text = make("span", {}, `A prompt was not sent: ${error.message} `, link);
  toast(text, Number.POSITIVE_INFINITY);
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
  hub.signal.addEventListener("abort", () => {
    clearTimeout(timer);
    page.abort();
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
  ignoreRepeats();
  const failure = await useLink();
  watchLogin();
  finishSigningOut();
  if (!recall("token")) return showSignedOut(failure);
  watchLink();
  hub.start(recall("token"));
  await new Promise((resolve) => hub.addEventListener("up", resolve, { once: true }));
  outbox.addEventListener("refused", reportRefusal);
  outbox.start();
  find("#sidebar").hidden = false;
  find("#new").hidden = hub.readOnly;
  const sidebar = new Sidebar();
  installSettings(sidebar);
  const isNarrow = matchMedia("(max-width: 760px)").matches;
  if (isNarrow && ["", "#/"].includes(location.hash) && !hub.readOnly) {
    // A phone shows either the list or a page, and an empty list is no welcome.
    const { total } = await hub.request("_acphub/view/sessions", { limit: 0 });
    if (!total) correctAddress("#/new");
  }
  const { signal } = hub;
  addEventListener("hashchange", () => route(sidebar), { signal });
  addEventListener("navigated", (/** @type {any} */ event) => route(sidebar, event.detail), {
    signal,
  });
  return Promise.all([route(sidebar), watchSessions(), startPushes()]);
}

addEventListener("error", ({ error }) => error && report(error));
addEventListener("unhandledrejection", (event) => {
  // Any request can find that its session was deleted meanwhile. That is news, not a fault.
  if (isAbort(event.reason) || isNotFound(event.reason)) event.preventDefault();
  report(event.reason);
});
start();
