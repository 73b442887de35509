/** Choosing a permission policy, which answers the agent's requests in place of a person. */

import { dialog, make } from "../dom.js";

/** @type {Record<string, [string, string]>} */
const BUILT_IN = {
  ask: ["Ask", "Every request waits for a person."],
  "allow-reads": ["Allow reads", "Reading and searching go ahead. The rest waits for a person."],
  "allow-all": ["Allow all", "The agent may run any command and change any file."],
  "deny-all": ["Deny all", "Every request is refused."],
};

/** @param {string} policy */
export const policyName = (policy) => BUILT_IN[policy]?.[0] ?? policy;

/** Resolves to the policy that was confirmed, if any. @param {Info} info */
export async function choosePolicy({ policy: present, policies }) {
  const rows = [...new Set([...policies, present])].map((value) => {
    const state = { checked: value === present, autofocus: value === present };
    const radio = make("input", { type: "radio", name: "policy", value, ...state });
    const about = make("small", {}, BUILT_IN[value]?.[1] ?? "Its rules are in config.toml.");
    return make("label", { class: "check" }, radio, make("span", {}, policyName(value), about));
  });
  const note = make("small", {}, "The policy also answers a request that is open now.");
  const choices = make("fieldset", { "aria-label": "Policy" }, ...rows);
  const content = make("div", { class: "stack" }, choices, note);
  if (!(await dialog("Permissions", content, { confirm: "Apply" }))) return undefined;
  return /** @type {HTMLInputElement} */ (choices.querySelector(":checked")).value;
}
