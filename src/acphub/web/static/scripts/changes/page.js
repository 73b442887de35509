/** The page that shows what a session, or one turn of it, changed. */

import { setTitle } from "../device/notices.js";
import { bar, fill, make, select } from "../dom.js";
import { addressOf, titleOf } from "../format.js";
import { hub } from "../hub.js";
import { coalesced } from "../tasks.js";
import { apply, undo } from "./actions.js";
import { Comments } from "./comments.js";
import { fileElement } from "./file.js";
import { changesAddress, countsOf, inPieces, totalsOf } from "./parts.js";

const FILES_AT_ONCE = 40;
const OPEN_FILES = 8;
const OPEN_LINES = 400;

/**
 * @param {HTMLElement} main @param {AbortSignal} signal @param {string} session
 * @param {URLSearchParams} query
 */
export async function showChanges(main, signal, session, query) {
  const turn = Number(query.get("turn")) || undefined;
  const content = make("div");
  const heading = make("p");
  const dock = make("div", { class: "comments-dock" });
  const top = bar(make("div", {}, make("h1", {}, "Changes"), heading));
  fill(main, top, make("div", { class: "page changes" }, content), dock);
  let shown = "";
  let revision = -1;
  let visit = new AbortController();
  const tools = make("div", { class: "filters" });
  const remarks = make("div");
  const files = make("div");
  fill(content, tools, remarks, files);

  const refresh = coalesced(async () => {
    /** @type {Info} */
    const { session: row } = await hub.request("_acphub/info", { session }, { signal });
    const { sessionId } = row;
    const { status, changes: totals, branch, peer, share } = row._meta.acphub;
    const state = JSON.stringify([status, totals, titleOf(row), share]);
    if (state === shown) return;
    shown = state;
    setTitle(`Changes · ${titleOf(row)}`);
    fill(
      heading,
      make("a", { href: addressOf(sessionId) }, titleOf(row)),
      branch && ` · ${branch}`,
    );
    top.querySelector(".back")?.setAttribute("href", addressOf(sessionId));
    top.querySelector(".back")?.setAttribute("aria-label", "The conversation");
    const changes = await allChanges({ sessionId, turn }, signal);
    const mayAct = !hub.readOnly && (!peer || share === "control");
    const again = () => {
      shown = "";
      return refresh();
    };
    fill(tools, ...toolbar(row, changes, turn, mayAct && again));
    fill(remarks, ...notes(changes));
    if (changes.revision === revision) return;
    revision = changes.revision;
    visit.abort();
    visit = new AbortController();
    const comments = mayAct ? new Comments(sessionId, dock) : undefined;
    const scope = { sessionId, turn, revision };
    fill(files, ...list(changes, scope, comments, AbortSignal.any([signal, visit.signal])));
  });
  hub.addEventListener("changed", refresh, { signal });
  await refresh();
}

/** @param {object} params @param {AbortSignal} signal @returns {Promise<FileChanges>} */
async function allChanges(params, signal) {
  const whole = await hub.request("_acphub/changes", params, { signal });
  for (let cursor = whole.nextCursor; cursor; ) {
    const page = await hub.request("_acphub/changes", { ...params, cursor }, { signal });
    whole.files = whole.files.concat(page.files);
    cursor = page.nextCursor;
  }
  return whole;
}

/**
 * @param {Row} row @param {FileChanges} changes @param {number | undefined} turn
 * @param {false | (() => unknown)} afterAction False if this login may only look.
 */
function toolbar(row, changes, turn, afterAction) {
  const { sessionId } = row;
  const { status, branch } = row._meta.acphub;
  const choices = Object.fromEntries([
    [0, "Whole session"],
    ...(turn ? [[turn, `Turn ${turn}`]] : []),
    ...changes.turns.map((each) => [each.turn, `Turn ${each.turn} · ${totalsOf(each.totals)}`]),
  ]);
  const choose = (/** @type {string} */ value) =>
    location.replace(changesAddress(sessionId, Number(value)));
  const { files, added, removed } = changes.totals;
  const shown = [
    select("Turn", choices, String(turn ?? 0), choose),
    make("span", { class: "sum" }, totalsOf({ files }), " ", countsOf(added, removed)),
  ];
  if (!afterAction) return shown;
  const disabled = status === "running" || status === "waiting";
  const title = disabled ? "Wait for the turn to end" : undefined;
  /** @param {string} label @param {() => Promise<unknown>} action */
  const button = (label, action, style = "secondary") =>
    make(
      "button",
      { class: style, disabled, title, onclick: () => action().then(afterAction) },
      label,
    );
  const from = turn ?? changes.turns.at(-1)?.turn;
  const isLatest = from === changes.turns.at(-1)?.turn;
  const buttons = [
    changes.undone && button("Redo", () => undo(sessionId)),
    from !== undefined &&
      !(changes.undone && isLatest) &&
      button(`Undo ${isLatest ? "turn" : "from turn"} ${from}…`, () => undo(sessionId, from)),
    branch && button("Apply…", () => apply(sessionId, branch), "primary"),
  ];
  return [...shown, make("div", { class: "choices" }, ...buttons)];
}

/** @param {FileChanges} changes */
function notes({ remarks, skipped }) {
  const named = skipped.map(({ path, why }) => make("li", {}, make("code", {}, path), ` (${why})`));
  return [
    ...remarks.map((remark) => make("p", { class: "card note", "data-level": "warning" }, remark)),
    skipped.length > 0 &&
      make(
        "details",
        { class: "card note" },
        make("summary", {}, "Some files changed that are not shown, and cannot be undone"),
        make("ul", {}, ...named),
      ),
  ];
}

/**
 * @param {FileChanges} changes @param {ChangesScope} scope @param {Comments | undefined} comments
 * @param {AbortSignal} signal
 */
function list({ files, totals }, scope, comments, signal) {
  if (!files.length) return [make("p", { class: "nothing" }, "No files changed.")];
  const isSmall = files.length <= OPEN_FILES && totals.added + totals.removed <= OPEN_LINES;
  const holder = make("div");
  const show = (text = "") => {
    const rest = files.filter(({ path }) => path.toLowerCase().includes(text.toLowerCase()));
    const rows = make("div", { class: "changed-files" });
    fill(holder, rest.length ? rows : make("p", { class: "nothing" }, "No file has that name."));
    inPieces(rows, signal, async () => {
      const next = rest.splice(0, FILES_AT_ONCE);
      const elements = next.map((file) => fileElement(file, scope, comments, isSmall, signal));
      return { piece: make("div", {}, ...elements), isLast: !rest.length };
    });
  };
  show();
  const label = "Filter files";
  const filter = make("input", { type: "search", placeholder: label, "aria-label": label });
  filter.addEventListener("input", () => show(filter.value));
  const box = make("div", { class: "search-box", "data-icon": "search" }, filter);
  return [files.length > OPEN_FILES && box, holder];
}
