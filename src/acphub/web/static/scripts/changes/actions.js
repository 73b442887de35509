/** Undo and apply, each asked about first. */

import { dialog, make, toast } from "../dom.js";
import { hub } from "../hub.js";

/**
 * Undo the turns from `turn` on or, without it, take the last undo back.
 * @param {string} sessionId @param {number} [turn]
 */
export async function undo(sessionId, turn) {
  const what = `Files go back to how they were before turn ${turn}. Commits stay. You can redo it.`;
  if (turn && !(await dialog("Undo?", make("p", {}, what), { confirm: "Undo" }))) return;
  const params = { sessionId, turn, redo: !turn };
  const conflict = await write("_acphub/undo", params);
  const options = { confirm: "Replace them too", danger: true };
  if (conflict && (await dialog("Nothing was changed", conflict, options))) {
    const rest = await write("_acphub/undo", { ...params, force: true });
    if (rest) await dialog("Nothing was changed", rest);
  }
}

/** @param {string} sessionId @param {string} branch */
export async function apply(sessionId, branch) {
  const what = `The changes on ${branch} go into the main checkout, as uncommitted changes.`;
  if (!(await dialog("Apply?", make("p", {}, what), { confirm: "Apply" }))) return;
  const conflict = await write("_acphub/apply", { sessionId });
  if (conflict) await dialog("Nothing was changed", conflict);
}

/** Returns the explanation of a conflict, if there is one. @param {string} method @param {object} params */
async function write(method, params) {
  try {
    toast((await hub.request(method, params, { once: true })).summary, 6);
  } catch (error) {
    return conflictIn(error);
  }
}

/** Throws `error` again unless it is a conflict. @param {any} error */
export function conflictIn(error) {
  if (error?.reason !== "conflict") throw error;
  return make("p", { class: "conflict" }, error.message);
}
