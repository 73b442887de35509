/** The controls for an agent's mode, model and other options. */

import { make, select } from "./dom.js";

/** @typedef {(method: string, params: object) => unknown} Send */

/** Config options replace the older modes and models where an agent has both. @param {Info} info @param {Send} send */
export function optionControls({ modes, models, configOptions }, send) {
  const options = configOptions ?? [];
  /** @param {string} kind */
  const has = (kind) => options.some(({ id, category }) => category === kind || id === kind);
  const controls = options.map((option) => configControl(option, send));
  if (models?.availableModels && !has("model")) {
    const names = Object.fromEntries(models.availableModels.map((m) => [m.modelId, m.name]));
    /** @param {string} modelId */
    const choose = (modelId) => send("session/set_model", { modelId });
    controls.unshift(select("Model", names, models.currentModelId, choose));
  }
  if (modes?.availableModes && !has("mode")) {
    const names = Object.fromEntries(modes.availableModes.map((m) => [m.id, m.name]));
    /** @param {string} modeId */
    const choose = (modeId) => send("session/set_mode", { modeId });
    controls.unshift(select("Mode", names, modes.currentModeId, choose));
  }
  return controls;
}

/** @param {ConfigOption} option @param {Send} send */
function configControl({ id, name, type, currentValue, options = [] }, send) {
  /** @param {object} value */
  const set = (value) => send("session/set_config_option", { configId: id, ...value });
  if (type === "boolean") {
    const box = make("input", { type: "checkbox", checked: Boolean(currentValue) });
    box.addEventListener("change", () => set({ type, value: box.checked }));
    return make("label", { class: "check" }, box, name);
  }
  if (type !== "select") return undefined;
  /** @param {Choice} choice */
  const row = (choice) =>
    new Option(choice.name, choice.value, false, choice.value === currentValue);
  const control = select(name, {}, "", (value) => set({ value }));
  for (const each of options) {
    const isGroup = "options" in each;
    control.append(
      isGroup ? make("optgroup", { label: each.name }, ...each.options.map(row)) : row(each),
    );
  }
  return control;
}
