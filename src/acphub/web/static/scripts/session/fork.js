/** Going on in a copy of a session: as it is or from an earlier turn, with its agent or another. */

import { dialog, make, toast, working } from "../dom.js";
import { addressOf, titleOf } from "../format.js";
import { hub } from "../hub.js";
import { go } from "../navigation.js";
import { coalesced, uniqueId } from "../tasks.js";

/** Opens the fork only for someone who is still waiting for it. @param {Row} row @param {object} options */
export async function fork(row, options = {}) {
  const _meta = { acphub: { ...options, key: uniqueId(), follow: false } };
  const { result: info, isAwaited } = await working(`Forking “${titleOf(row)}”…`, async () => {
    const params = { sessionId: row.sessionId, cwd: row.cwd, _meta };
    const { sessionId } = await hub.request("session/fork", params);
    return /** @type {Info} */ (await hub.request("_acphub/info", { session: sessionId }));
  });
  const href = addressOf(info.session.sessionId);
  if (isAwaited) go(href, info);
  else toast(make("a", { href }, `Open the fork of “${titleOf(row)}”`), 30);
}

/** @param {Agent[]} agents @param {string | null | undefined} chosen */
export function agentMenu(agents, chosen) {
  const options = agents.map(({ name, available }) => {
    return new Option(available ? name : `${name} (not installed)`, name, false, name === chosen);
  });
  return make("select", {}, ...options);
}

/**
 * Ask which agent goes on. Another one gets a brief, which the person can edit first.
 * @param {Row} row @param {number} [turn] The last turn to keep.
 */
export async function handOver(row, turn) {
  const { sessionId } = row;
  const own = row._meta.acphub.agent;
  /** @type {{agents: Agent[]}} */
  const { agents } = await hub.request("_acphub/agents", {}, { once: true });
  const other = agents.find((each) => each.available && each.name !== own && each.name !== "demo");
  const agent = agentMenu(agents, turn ? own : (other?.name ?? own));
  const brief = make("textarea", { rows: 12, disabled: true, placeholder: "Writing the brief…" });
  const briefField = make("label", { class: "field" }, make("span", {}, "What it is told"), brief);
  const showBrief = coalesced(async () => {
    briefField.hidden = Boolean(turn) && agent.value === own;
    if (briefField.hidden || !brief.disabled) return;
    brief.value = (await hub.request("_acphub/brief", { sessionId, turn })).brief;
    brief.disabled = false;
  });
  agent.addEventListener("change", showBrief);
  const problem = make("p", { class: "warning", role: "alert" });
  const content = make(
    "div",
    { class: "stack wide" },
    make("label", { class: "field" }, make("span", {}, "Agent"), agent),
    briefField,
    make("small", {}, "This session stays as it is, and so do the files."),
    problem,
  );
  const [title, confirm] = turn ? [`Fork after turn ${turn}`, "Fork"] : ["Hand over", "Hand over"];
  showBrief();
  // After a failure the dialog comes back, so that an edited brief is not lost.
  while (await dialog(title, content, { confirm })) {
    const isBriefed = !briefField.hidden && !brief.disabled;
    const options = { turn, agent: agent.value, brief: isBriefed ? brief.value : undefined };
    const address = location.hash;
    try {
      return await fork(row, options);
    } catch (error) {
      if (address !== location.hash) throw error;
      problem.textContent = /** @type {Error} */ (error).message;
    }
  }
}
