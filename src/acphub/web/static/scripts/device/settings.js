/** The settings menu, and the keyboard shortcuts. */

import { dialog, fill, find, make, select } from "../dom.js";
import { hub } from "../hub.js";
import { importHistory } from "../importing.js";
import { recall, remember } from "../stored.js";
import { signOut } from "./login.js";
import { showNotificationSettings } from "./push.js";

const THEMES = { "": "System", light: "Light", dark: "Dark" };
const SHORTCUTS = {
  "Ctrl or ⌘ K": "Search",
  "Alt ↑ ↓": "Previous or next session",
  "Shift Enter": "New line in a prompt",
  "Alt Enter": "Send now, to the running turn",
  "Ctrl or ⌘ .": "Stop the turn",
  Esc: "Leave a field, for the keys below",
  "/": "Search",
  n: "New session",
  i: "Write a prompt",
  a: "Go to the agent's question",
  "?": "This list",
};

/** @param {string} theme */
export function setTheme(theme = recall("theme")) {
  document.documentElement.dataset.theme = theme;
  remember("theme", theme);
}

function showShortcuts() {
  const rows = Object.entries(SHORTCUTS).flatMap(([keys, action]) => [
    make("dt", {}, make("kbd", {}, keys)),
    make("dd", {}, action),
  ]);
  return dialog("Keyboard shortcuts", make("dl", { class: "shortcuts" }, ...rows));
}

/** @param {import("../sidebar.js").Sidebar} sidebar */
export function installSettings(sidebar) {
  fill(
    find("#settings"),
    make("label", {}, "Theme", select("Theme", THEMES, recall("theme"), setTheme)),
    make("button", { onclick: showNotificationSettings }, "Notifications"),
    !hub.readOnly && make("button", { onclick: importHistory }, "Import your history"),
    make("button", { onclick: showShortcuts }, "Keyboard shortcuts"),
    make("button", { onclick: signOut }, "Sign out"),
  );
  /** @param {string} selector */
  const present = (selector) =>
    /** @type {HTMLElement | null} */ (document.querySelector(selector));
  /** @type {Record<string, () => unknown>} */
  const anywhere = {
    "Control+k": () => sidebar.text.select(),
    "Control+.": () => present(".composer [data-icon=stop]:not([hidden])")?.click(),
    "Alt+ArrowUp": () => sidebar.step(-1),
    "Alt+ArrowDown": () => sidebar.step(1),
  };
  /** @type {Record<string, () => unknown>} */
  const outsideFields = {
    "/": () => sidebar.text.select(),
    n: () => find("#new").click(),
    i: () => present(".composer textarea")?.focus(),
    a: () => present(".ask-form:not([hidden]) :is([data-field], .choices button)")?.focus(),
    "?": showShortcuts,
  };
  /** @param {KeyboardEvent} event */
  const onKey = (event) => {
    if (event.defaultPrevented || event.isComposing || present("dialog[open]")) return;
    const isTyping = /** @type {Element} */ (event.target).matches("input, textarea, select");
    const modifier = event.ctrlKey || event.metaKey ? "Control+" : event.altKey ? "Alt+" : "";
    const keys = modifier + event.key;
    if (isTyping && keys === "Escape") (present(".transcript") ?? find("main")).focus();
    const action = anywhere[keys] ?? (isTyping ? undefined : outsideFields[keys]);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat || modifier === "Alt+") action();
  };
  addEventListener("keydown", onKey, { signal: hub.signal });
}
