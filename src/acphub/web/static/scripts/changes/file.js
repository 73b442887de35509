/** One changed file: its row, and its diff once it is opened. */

import { make, rendered } from "../dom.js";
import { hub } from "../hub.js";
import { countsOf, inPieces } from "./parts.js";

const PAGE_BYTES = 256 * 1024;
const LINES_AT_ONCE = 80;
const LINE_CHARACTERS = 1000;
const HUNK = /^@@ -(\d+)\S* \+(\d+)/;

/**
 * @param {ChangedFile} file @param {ChangesScope} scope
 * @param {import("./comments.js").Comments | undefined} comments
 * @param {boolean} open @param {AbortSignal} signal
 */
export function fileElement(file, scope, comments, open, signal) {
  const { path, oldPath, status, added, removed } = file;
  const summary = make(
    "summary",
    { "data-icon": "chevron" },
    make("span", { class: "path" }, oldPath ? `${oldPath} → ${path}` : path),
    status !== "modified" && make("span", { class: "kind" }, status),
    added === null ? make("span", { class: "kind" }, "binary") : countsOf(added, removed ?? 0),
  );
  const element = make("details", { class: "changed-file", open }, summary);
  element.addEventListener("toggle", async () => {
    if (!element.open || element.childElementCount > 1) return;
    const body = element.appendChild(make("div", { class: "piece" }));
    try {
      await showDiff(body, file, scope, comments, signal);
    } catch (error) {
      // Opening it again tries again.
      body.remove();
      element.open = false;
      throw error;
    }
  });
  return element;
}

/**
 * @param {HTMLElement} body @param {ChangedFile} file @param {ChangesScope} scope
 * @param {import("./comments.js").Comments | undefined} comments @param {AbortSignal} signal
 */
function showDiff(body, { path }, scope, comments, signal) {
  const lines = numbered(patchLines({ ...scope, paths: [path] }, signal));
  const language = path.split("/").at(-1)?.split(".").at(-1) ?? "";
  return inPieces(body, signal, async () => {
    /** @type {DiffLine[]} */
    const piece = [];
    while (piece.length < LINES_AT_ONCE) {
      const { value } = await lines.next();
      if (!value) break;
      piece.push(value);
    }
    const source = piece.map(({ mark, text }) => (mark === "@" ? "" : text));
    const params = { lines: source, language: language.slice(0, 40) };
    const { html } = await hub.request("_acphub/view/highlight", params, { signal });
    const coloured = [...rendered(html).children];
    const rows = piece.flatMap((line, index) => {
      if (line.mark === "@") return [make("span", { class: "hunk" }, line.text)];
      const tag = /** @type {const} */ ({ "+": "ins", "-": "del", " ": "span" })[line.mark];
      const row = make(tag, { "data-line": line.number }, coloured[index]);
      return comments ? comments.attach(row, path, line) : [row];
    });
    const element = make("pre", { class: "diff" }, make("code", {}, ...rows));
    return { piece: element, isLast: piece.length < LINES_AT_ONCE };
  });
}

/** @param {object} params @param {AbortSignal} signal */
async function* patchLines(params, signal) {
  const decoder = new TextDecoder();
  let rest = "";
  let cursor;
  do {
    const asked = { ...params, binary: false, maxBytes: PAGE_BYTES, cursor };
    /** @type {{data: string, nextCursor?: string}} */
    const page = await hub.request("_acphub/diff", asked, { signal });
    const binary = atob(page.data);
    const bytes = new Uint8Array(binary.length);
    for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
    const lines = (rest + decoder.decode(bytes, { stream: true })).split("\n");
    rest = (lines.pop() ?? "").slice(0, LINE_CHARACTERS + 2);
    yield* lines;
    cursor = page.nextCursor;
  } while (cursor);
}

/** @param {AsyncIterable<string>} lines @returns {AsyncGenerator<DiffLine, undefined>} */
async function* numbered(lines) {
  let [before, after, inHeader] = [0, 0, true];
  for await (const line of lines) {
    const hunk = HUNK.exec(line);
    const cut = line.length > LINE_CHARACTERS + 1 ? "…" : "";
    const text = line.slice(1, LINE_CHARACTERS + 1).replace(/\r$/, "") + cut;
    inHeader = line.startsWith("diff ") || (inHeader && !hunk);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    if (
      inHeader ? /^(old mode|new mode|Binary|similarity) /.test(line) : hunk || line[0] === "\\"
    ) {
      yield { mark: "@", text: line.slice(0, LINE_CHARACTERS), number: 0 };
    } else if (!inHeader && line[0] === "-") {
      yield { mark: "-", text, number: before++ };
    } else if (!inHeader) {
      if (line[0] !== "+") before++;
      yield { mark: line[0] === "+" ? "+" : " ", text, number: after++ };
    }
  }
}
