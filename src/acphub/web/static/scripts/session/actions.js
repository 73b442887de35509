/** The menu of things to do with a session. */

import { copy, dialog, make, select } from "../dom.js";
import { addressOf, titleOf } from "../format.js";
import { hub } from "../hub.js";
import { remember } from "../stored.js";

const POLICIES = {
  ask: "Ask",
  "allow-reads": "Allow reads",
  "allow-all": "Allow all",
  "deny-all": "Deny all",
};

/** @param {Info} info @param {() => unknown} toStart */
export async function menuItems({ session: row, policy }, toStart) {
  const { sessionId, cwd } = row;
  const { name, peer, parent, status } = row._meta.acphub;
  /** @param {string} method @param {object} params */
  const send = (method, params = {}) =>
    hub.request(method, { sessionId, ...params }, { once: true });
  /** @param {string} label @param {() => unknown} onclick */
  const item = (label, onclick, style = "") => make("button", { class: style, onclick }, label);

  async function rename() {
    const input = make("input", { value: name ?? "", placeholder: row.title, autofocus: true });
    const field = make("label", { class: "field" }, make("span", {}, "Name"), input);
    if (await dialog("Name this session", field, { confirm: "Save" })) {
      await send("_acphub/configure", { name: input.value.trim() });
    }
  }

  async function fork() {
    const _meta = { acphub: { follow: false } };
    location.hash = addressOf((await send("session/fork", { cwd, _meta })).sessionId);
  }

  async function remove() {
    const what = `“${titleOf(row)}”${sessions.length ? " and its subagents" : ""}`;
    const warning = make("p", {}, `${what} will leave the hub for good.`);
    if (await dialog("Delete this session?", warning, { confirm: "Delete", danger: true })) {
      await send("session/delete");
      remember(`draft:${sessionId}`, "");
      location.hash = "#/";
    }
  }

  const children = { _meta: { acphub: { parent: sessionId, limit: 12 } } };
  /** @type {{sessions: Row[]}} */
  const { sessions } = await hub.request("session/list", children);
  const items = [
    item("Go to the start", toStart),
    parent && make("a", { href: addressOf(parent) }, "Open the parent session"),
    ...sessions.map((child) =>
      make("a", { href: addressOf(child.sessionId) }, `Subagent: ${titleOf(child).slice(0, 32)}`),
    ),
    item("Copy the id", () => copy(sessionId)),
  ];
  if (hub.readOnly || peer) return items;
  /** @param {string} chosen */
  const setPolicy = (chosen) => send("_acphub/configure", { policy: chosen });
  return [
    ...items,
    item("Rename…", rename),
    item("Fork", fork),
    make("label", {}, "Permissions", select("Permissions", POLICIES, policy, setPolicy)),
    status !== "closed" && item("Close the agent", () => send("session/close")),
    item("Delete…", remove, "danger"),
  ];
}
