/** Making elements, and telling the person things. */

/** @typedef {Node | string | false | null | undefined} Child */

/** @param {string} text */
const asItIs = (text) => text;
const rules = { createHTML: asItIs, createScriptURL: asItIs };
const policy = window.trustedTypes?.createPolicy("hub", rules) ?? rules;

/** @param {string} path One of the hub's own files. */
export const trustedScript = (path) => policy.createScriptURL(path);

/**
 * An element. Strings among the children stay text. An `on…` attribute is a listener.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} attributes
 * @param {Child[]} children
 */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  fill(element, ...children);
  return element;
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(...children.filter((child) => child !== false && child != null));
}

/**
 * The only way that markup enters the page. It must come from the hub's renderer.
 * @param {string} html
 */
export function rendered(html) {
  const template = document.createElement("template");
  template.innerHTML = policy.createHTML(html);
  return /** @type {HTMLElement} */ (template.content.firstElementChild);
}

/** An element that is known to exist. @param {string} selector @param {ParentNode} within */
export function find(selector, within = document) {
  return /** @type {HTMLElement} */ (within.querySelector(selector));
}

/** @param {string} icon @param {string} label @param {Parameters<typeof make>[1]} more */
export function iconButton(icon, label, more = {}) {
  const named = { "data-icon": icon, "aria-label": label, title: label };
  return make("button", { type: "button", class: "icon-button", ...named, ...more });
}

/**
 * @param {string} label
 * @param {Record<string, string>} choices Names by value.
 * @param {string} value
 * @param {(value: string) => unknown} onchange
 */
export function select(label, choices, value, onchange) {
  const element = make(
    "select",
    { class: "compact", "aria-label": label, title: label },
    ...Object.entries(choices).map(([each, name]) => new Option(name, each, false, each === value)),
  );
  element.addEventListener("change", () => onchange(element.value));
  // On a closed menu these keys would apply each value that they pass. An open one waits for Enter.
  element.addEventListener("keydown", (event) => {
    const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
    if (isShortcut || !/^(Arrow.*|Page.*|Home|End|\S)$/u.test(event.key)) return;
    event.preventDefault();
    element.showPicker?.();
  });
  return element;
}

/** The strip at the top of a page. @param {Child} heading @param {Child[]} rest */
export function bar(heading, ...rest) {
  const back = { class: "icon-button back", "data-icon": "back", "aria-label": "All sessions" };
  const title = typeof heading === "string" ? make("h1", {}, heading) : heading;
  const link = make("a", { href: "#/", ...back });
  return make("header", { class: "bar" }, link, make("div", { class: "heading" }, title), ...rest);
}

/** Returns the message's element. @param {string | Node} content */
export function toast(content, seconds = 3) {
  const toasts = find("#toasts");
  const dismiss = iconButton("cross", "Dismiss", { onclick: () => element.remove() });
  const element = make("p", {}, make("span", {}, content), seconds > 3 && dismiss);
  for (const other of toasts.children)
    if (other.textContent === element.textContent) other.remove();
  toasts.append(element);
  if (Number.isFinite(seconds)) setTimeout(() => element.remove(), seconds * 1000);
  return element;
}

/** Say something to a screen reader. @param {string} text */
export function announce(text) {
  find("#announcer").textContent = text;
}

/**
 * Show a dialog. Resolves to whether its main button was pressed.
 * @param {string} title
 * @param {Child} content
 * @param {{confirm?: string, danger?: boolean}} options
 * @returns {Promise<boolean>}
 */
export function dialog(title, content, { confirm, danger } = {}) {
  const main = { class: danger ? "primary danger" : "primary", value: "yes" };
  const choices = make(
    "div",
    { class: "choices" },
    confirm && make("button", main, confirm),
    make("button", { class: "secondary", autofocus: danger }, confirm ? "Cancel" : "Close"),
  );
  const form = make("form", { method: "dialog" }, make("h2", {}, title), content, choices);
  return modal(make("dialog", { "aria-label": title }, form));
}

/**
 * Show a dialog while `work` runs. `isAwaited` says that the person did not close it meanwhile.
 * @template T @param {string} title @param {() => Promise<T>} work
 */
export async function working(title, work) {
  const note = make("p", { role: "status" }, "You can close this. The work goes on.");
  dialog(title, note);
  const element = /** @type {HTMLDialogElement} */ (note.closest("dialog"));
  try {
    return { result: await work(), isAwaited: element.open };
  } finally {
    element.close();
  }
}

/** @param {HTMLDialogElement} element @returns {Promise<boolean>} */
export function modal(element) {
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => {
    element.addEventListener("close", () => {
      element.remove();
      resolve(element.returnValue === "yes");
    });
  });
}

/** @param {string | Promise<string>} text */
export async function copy(text) {
  if (navigator.clipboard) {
    // Safari wants the write to begin during the click, before the text has arrived.
    const blob = Promise.resolve(text).then((each) => new Blob([each], { type: "text/plain" }));
    await navigator.clipboard.write([new ClipboardItem({ "text/plain": blob })]);
  } else {
    // A page on plain HTTP, as on a home network, has only the old way.
    const holder = make("textarea", { class: "unseen", readonly: true }, await text);
    document.body.append(holder);
    holder.select();
    document.execCommand("copy");
    holder.remove();
  }
  toast("Copied", 1.2);
}

export const hasKeyboard = !matchMedia("(pointer: coarse)").matches;
