/** The menu of things to do with a session. */

import { conflictIn } from "../changes/actions.js";
import { changesAddress } from "../changes/parts.js";
import { copy, dialog, make, toast } from "../dom.js";
import { addressOf, ago, counted, isBusy, titleOf } from "../format.js";
import { hub } from "../hub.js";
import { go } from "../navigation.js";
import { discardDraft } from "../prompts/drafts.js";
import { fork, handOver } from "./fork.js";
import { choosePolicy } from "./policy.js";

/**
 * @typedef {object} Subject
 * @property {Info} info
 * @property {boolean} isRunning
 * @property {number} queued How many prompts are in its queue.
 * @property {boolean} hasSubagents
 * @property {boolean} mayDrive
 * @property {() => unknown} toStart
 */

/** @param {Subject} subject */
export function menuItems(subject) {
  const { info, hasSubagents, mayDrive, toStart } = subject;
  const row = info.session;
  const { peer, parent, status, share, archived, forkedFrom, startedBy } = row._meta.acphub;
  const { changes, branch } = row._meta.acphub;
  const isOwn = mayDrive && !peer;
  /** @param {string} label @param {() => unknown} onclick */
  const item = (label, onclick, style = "") => make("button", { class: style, onclick }, label);
  /** @param {string | null | undefined} id @param {string} label */
  const link = (id, label) => id && make("a", { href: addressOf(id) }, label);
  const archive = () => send(row, "_acphub/archive", { archived: !archived });
  return [
    item("Go to the start", toStart),
    link(parent ?? startedBy, "Open the parent session"),
    link(forkedFrom, "Open the original"),
    (changes || branch) && make("a", { href: changesAddress(row.sessionId) }, "Changes"),
    hasSubagents && item("Subagents…", () => listSubagents(row)),
    item("Copy the id", () => copy(row.sessionId)),
    share !== "list" && item("Export as HTML", () => download(row)),
    isOwn && item("Rename…", () => rename(row)),
    mayDrive && item("Fork", () => fork(row)),
    isOwn &&
      (changes || branch) &&
      item("Fork into a worktree", () => fork(row, { worktree: true })),
    isOwn && item("Hand over…", () => handOver(row)),
    isOwn && item("Permissions…", () => changePolicy(info)),
    mayDrive && status !== "closed" && item("Close the agent", () => close(subject)),
    !hub.readOnly && !isBusy(row) && item(archived ? "Unarchive" : "Archive", archive),
    isOwn && item("Delete…", () => remove(subject), "danger"),
  ];
}

/** @param {Row} row @param {string} method @param {object} params */
const send = ({ sessionId }, method, params = {}) =>
  hub.request(method, { sessionId, ...params }, { once: true });

/** @param {Info} info */
export async function changePolicy(info) {
  const policy = await choosePolicy(info);
  if (policy) await send(info.session, "_acphub/configure", { policy });
}

/** @param {Row} row */
async function rename(row) {
  const value = row._meta.acphub.name ?? "";
  const input = make("input", { value, placeholder: row.title, autofocus: true });
  const field = make("label", { class: "field" }, make("span", {}, "Name"), input);
  if (await dialog("Name this session", field, { confirm: "Save" })) {
    await send(row, "_acphub/configure", { name: input.value.trim() });
  }
}

/** What closing or deleting would cut short, if anything. @param {Subject} subject */
function workLost({ isRunning, queued }) {
  const losses = [
    isRunning && "stops the running turn",
    queued > 0 && `withdraws ${counted(queued, "queued prompt")}`,
  ].filter(Boolean);
  return losses.length > 0 && make("p", { class: "warning" }, `This ${losses.join(" and ")}.`);
}

/** @param {Subject} subject */
async function close(subject) {
  const warning = workLost(subject);
  const buttons = { confirm: "Close the agent", danger: true };
  if (warning && !(await dialog("Close the agent?", warning, buttons))) return;
  await send(subject.info.session, "session/close", { _meta: { acphub: { all: true } } });
}

/** @param {Subject} subject */
async function remove(subject) {
  const row = subject.info.session;
  const what = `“${titleOf(row)}”${subject.hasSubagents ? " and its subagents" : ""}`;
  const fate = make("p", {}, `${what} will leave the hub for good.`);
  const warning = make("div", { class: "stack" }, fate, workLost(subject));
  if (!(await dialog("Delete this session?", warning, { confirm: "Delete", danger: true }))) return;
  const unsaved = await send(row, "session/delete").then(() => undefined, conflictIn);
  if (unsaved) {
    const buttons = { confirm: "Delete it all", danger: true };
    if (!(await dialog("Delete its work too?", unsaved, buttons))) return;
    await send(row, "session/delete", { _meta: { acphub: { force: true } } });
  }
  discardDraft(row.sessionId);
  if (location.hash.startsWith(addressOf(row.sessionId))) go("#/");
}

/** @param {Row} parent */
async function listSubagents({ sessionId }) {
  const list = make("ul", { class: "links" });
  dialog("Subagents", list);
  const _meta = { acphub: { parent: sessionId } };
  for (let cursor; list.isConnected; ) {
    /** @type {{sessions: Row[], nextCursor?: string}} */
    const page = await hub.request("session/list", { _meta, cursor });
    for (const row of page.sessions) {
      const link = make("a", { href: addressOf(row.sessionId) }, titleOf(row));
      list.append(make("li", {}, link, make("small", {}, ago(row.updatedAt ?? ""))));
    }
    cursor = page.nextCursor;
    if (!cursor) return;
  }
}

/** @param {Row} row */
async function download(row) {
  const notice = toast("Exporting…", Number.POSITIVE_INFINITY);
  const parts = [];
  try {
    let cursor;
    do {
      /** @type {{html: string, nextCursor?: string}} */
      const part = await send(row, "_acphub/view/export", { cursor });
      // The browser may keep a blob on disk.
      parts.push(new Blob([part.html]));
      cursor = part.nextCursor;
    } while (cursor);
  } finally {
    notice.remove();
  }
  const href = URL.createObjectURL(new Blob(parts, { type: "text/html" }));
  make("a", { href, download: `${titleOf(row).slice(0, 80)}.html` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
