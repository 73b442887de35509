/** The controls for an agent's mode, model and other options. */

import { fill, iconButton, make, select } from "../dom.js";

/** @typedef {(method: string, params: object) => unknown} Send */
/** @typedef {ConfigOption & {set: (value: string | boolean) => unknown}} Setting */

/** These stand beside the prompt. Values such as "Off" need their name, so the rest are in a menu. */
const PROMINENT = ["mode", "model"];

export class Options {
  #shown = "";
  #send;
  #prominent = make("div", { class: "prominent" });
  #menu = make("div", { class: "menu low", id: "options", popover: true });
  #more = iconButton("settings", "More options", { popovertarget: "options" });
  elements = [this.#prominent, this.#more, this.#menu];

  /** @param {Send} send */
  constructor(send) {
    this.#send = send;
    this.#more.addEventListener("click", () => {
      const { left, top } = this.#more.getBoundingClientRect();
      this.#menu.style.left = `max(0.5rem, min(${left}px, 100vw - 20.5rem))`;
      this.#menu.style.bottom = `${innerHeight - top + 6}px`;
    });
  }

  /** Show the next state even if it is the same, because the agent may have refused a change. */
  distrust() {
    this.#shown = "";
  }

  /** @param {Info} info */
  show(info) {
    const settings = settingsOf(info, this.#send);
    if (JSON.stringify(settings) === this.#shown) return;
    this.#shown = JSON.stringify(settings);
    const focused = this.#prominent.parentElement?.querySelector(":focus")?.ariaLabel;
    const prominent = prominentOf(settings);
    const others = settings.filter((each) => !prominent.includes(each));
    fill(this.#prominent, ...prominent.map(controlOf));
    fill(this.#menu, ...others.map((each) => make("label", {}, each.name, controlOf(each))));
    this.#more.hidden = !others.length;
    for (const control of this.#prominent.parentElement?.querySelectorAll("select, input") ?? []) {
      if (control.ariaLabel === focused) /** @type {HTMLElement} */ (control).focus();
    }
  }
}

/** @param {Setting[]} settings */
export const prominentOf = (settings) =>
  PROMINENT.flatMap((kind) => settings.find((each) => isA(each, kind)) ?? []);

/** @param {ConfigOption} option @param {string} kind */
const isA = ({ id, category }, kind) => category === kind || id === kind;

/**
 * Config options, and the older modes and models where no option says the same.
 * @param {Info} info @param {Send} send @returns {Setting[]}
 */
export function settingsOf({ modes, models, configOptions }, send) {
  /** @type {Setting[]} */
  const settings = (configOptions ?? [])
    .filter(({ type }) => type === "select" || type === "boolean")
    .map((option) => {
      const fields = {
        configId: option.id,
        type: option.type === "boolean" ? "boolean" : undefined,
      };
      return { ...option, set: (value) => send("session/set_config_option", { ...fields, value }) };
    });
  /** @param {string} id @param {string} name @param {string} currentValue @param {Choice[]} options */
  const addOlder = (id, name, currentValue, options) => {
    /** @param {ConfigOption["options"]} choices */
    const valuesOf = (choices) => choices?.map((each) => "value" in each && each.value).join();
    const isCovered = (/** @type {Setting} */ each) =>
      isA(each, id) || valuesOf(each.options) === valuesOf(options);
    if (!options.length || settings.some(isCovered)) return;
    /** @type {Setting["set"]} */
    const set = (value) => send(`session/set_${id}`, { [`${id}Id`]: value });
    settings.push({ id, name, type: "select", currentValue, options, set });
  };
  const modeChoices = modes?.availableModes?.map(({ id, name }) => ({ value: id, name }));
  const modelChoices = models?.availableModels?.map(({ modelId, name }) => ({
    value: modelId,
    name,
  }));
  addOlder("mode", "Mode", modes?.currentModeId ?? "", modeChoices ?? []);
  addOlder("model", "Model", models?.currentModelId ?? "", modelChoices ?? []);
  return settings;
}

/** @param {Setting} setting */
export function controlOf({ name, type, currentValue, options = [], set }) {
  if (type === "boolean") {
    const state = { type: "checkbox", "aria-label": name, checked: Boolean(currentValue) };
    return make("input", { ...state, onchange: (event) => set(event.target.checked) });
  }
  /** @param {Choice} choice */
  const row = (choice) =>
    new Option(choice.name, choice.value, false, choice.value === currentValue);
  const control = select(name, {}, "", set);
  for (const each of options) {
    const isGroup = "options" in each;
    control.append(
      isGroup ? make("optgroup", { label: each.name }, ...each.options.map(row)) : row(each),
    );
  }
  return control;
}
