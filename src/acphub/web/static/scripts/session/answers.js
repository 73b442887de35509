/** The fields of an agent's form: their state, whether they are valid, and what they answer. */

/** @typedef {HTMLInputElement} Field It may also be a text area, which has one item a line. */

/** @param {Element} form */
const fieldsOf = (form) => /** @type {Field[]} */ ([...form.querySelectorAll("[data-field]")]);

/** @param {Field} field */
const isBox = ({ type }) => type === "checkbox" || type === "radio";

/** @param {Field} field */
const hasDefault = (field) => (isBox(field) ? field.defaultChecked : field.defaultValue);

/** @param {Element} form */
export const stateOf = (form) =>
  fieldsOf(form).map((each) => (isBox(each) ? each.checked : each.value));

/** @param {Element} form @param {(string | boolean)[]} state */
export function restore(form, state) {
  fieldsOf(form).forEach((field, index) => {
    const value = state[index];
    if (typeof value === "boolean") field.checked = value;
    else if (value !== undefined) field.value = value;
  });
}

/**
 * The answers, each in the type that the agent asked for. Marks each field that breaks a rule.
 * @param {Element} form
 */
export function answersOf(form) {
  const fields = fieldsOf(form);
  const answers = [...new Set(fields.map((each) => each.dataset.field))].map((name) => {
    const group = fields.filter((each) => each.dataset.field === name);
    const [first] = group;
    const texts = group.flatMap(textsOf);
    first.setCustomValidity(faultOf(first, texts));
    const values = texts.map((text) => typed(text, first.dataset.type));
    const isList = "list" in first.dataset;
    const isAnswered = texts.length > 0 || "required" in first.dataset || group.some(hasDefault);
    return [name, isList && isAnswered ? values : values[0]];
  });
  return fields.length ? Object.fromEntries(answers) : undefined;
}

/** @param {Field} field */
function textsOf(field) {
  const { type, value, checked, dataset } = field;
  if (type === "checkbox" && !("list" in dataset)) return [String(checked)];
  if (isBox(field)) return checked ? [value] : [];
  const texts = "list" in dataset ? value.split("\n").map((line) => line.trim()) : [value];
  return texts.filter(Boolean);
}

/** @param {string} text @param {string | undefined} type */
function typed(text, type) {
  if (type === "boolean") return text === "true";
  return type === "number" || type === "integer" ? Number(text) : text;
}

/** The rules that a browser does not check, or not as JSON Schema does. @param {Field} field @param {string[]} texts */
function faultOf(field, texts) {
  const { type, pattern, minItems, maxItems, minLength, maxLength } = field.dataset;
  const verb = isBox(field) ? "Choose" : "List";
  const isLeftOut = !texts.length && !("required" in field.dataset);
  if (!isLeftOut && texts.length < Number(minItems)) return `${verb} at least ${minItems}.`;
  if (texts.length > Number(maxItems)) return `${verb} at most ${maxItems}.`;
  for (const text of isBox(field) ? [] : texts) {
    const { length } = [...text];
    if (type === "number" && !Number.isFinite(Number(text))) return `“${text}” is not a number.`;
    if (type === "integer" && !Number.isInteger(Number(text))) return `“${text}” is not whole.`;
    if (length < Number(minLength)) return `Use at least ${minLength} characters.`;
    if (length > Number(maxLength)) return `Use at most ${maxLength} characters.`;
    if (pattern && !matches(text, pattern)) return `This must match ${pattern}`;
  }
  return "";
}

/** @param {string} text @param {string} pattern */
function matches(text, pattern) {
  try {
    return new RegExp(pattern, "u").test(text);
  } catch {
    return true; // A pattern in another dialect is left to the agent.
  }
}
