/** The page that searches inside every session. */

import { bar, fill, make, select } from "./dom.js";
import { addressOf, ago, lagOf } from "./format.js";
import { hub } from "./hub.js";
import { correctAddress, memoryOfEntry } from "./navigation.js";
import { coalesced } from "./tasks.js";

const KINDS = {
  "": "Everything",
  title: "Titles",
  prompt: "Prompts",
  answer: "Answers",
  error: "Errors",
  thought: "Thoughts",
  command: "Commands",
  output: "Tool output",
};
const PERIODS = { "": "Any time", 1: "Last day", 7: "Last week", 30: "Last month" };
const MAX_WORDS = 16;
const RETRY_MILLISECONDS = 1000;

/** @param {HTMLElement} main @param {AbortSignal} signal @param {URLSearchParams} query */
export function showSearch(main, signal, query) {
  const hits = make("ol", { class: "hits" });
  const status = make("p", { class: "nothing", role: "status" });
  const more = make("button", { class: "secondary", hidden: true }, "More results");
  const input = make("input", {
    type: "search",
    value: query.get("q") ?? "",
    placeholder: "Words, a file name, an error message",
    "aria-label": "Search inside sessions",
  });

  let retry = 0;
  /** @type {string | undefined} */
  let next;
  more.addEventListener("click", () => load(next));

  /** @param {string} [cursor] */
  function offerMore(cursor) {
    next = cursor;
    more.hidden = !cursor;
  }

  /** @param {string} [cursor] */
  async function load(cursor) {
    clearTimeout(retry);
    const asked = String(query);
    const [text, kind, days] = ["q", "kind", "days"].map((name) => query.get(name)?.trim());
    const since = days ? Date.now() - Number(days) * 86_400_000 : undefined;
    const params = { query: text, kinds: kind ? [kind] : undefined, since, cursor, limit: 30 };
    offerMore();
    const page = text ? await hub.request("_acphub/search", params, { signal }) : { hits: [] };
    if (asked !== String(query)) return;
    if (!cursor) fill(hits);
    hits.append(...page.hits.map(hitRow));
    offerMore(page.nextCursor);
    const isEmpty = Boolean(text) && !hits.children.length;
    const facts = [isEmpty && "Nothing matches.", page.behind && lagOf(page.behind)];
    status.textContent = facts.filter(Boolean).join(" ");
    // Hits that are there already stay put, because someone may be about to choose one.
    if (isEmpty && page.behind) retry = setTimeout(search, RETRY_MILLISECONDS);
  }

  const search = coalesced(load);
  /** @param {string} name @returns {(value: string) => unknown} */
  const setter = (name) => (value) => {
    query.set(name, value);
    correctAddress(`#/search?${query}`);
    return search();
  };
  input.addEventListener("input", () => setter("q")(input.value));
  const filters = make(
    "div",
    { class: "filters" },
    select("Kind of text", KINDS, query.get("kind") ?? "", setter("kind")),
    select("Period", PERIODS, query.get("days") ?? "", setter("days")),
  );
  const box = make("div", { class: "search-box", "data-icon": "search" }, input);
  const content = make("div", {}, box, filters, hits, status, more);
  const scroller = make("div", { class: "page" }, content);
  fill(main, bar("Search"), scroller);
  /** @type {{rows?: Element[], cursor?: string, top?: number, chosen?: HTMLElement | null}} */
  const memory = memoryOfEntry();
  hits.addEventListener("click", ({ target }) => {
    memory.chosen = /** @type {Element} */ (target).closest("a");
  });
  signal.addEventListener("abort", () => {
    Object.assign(memory, { rows: [...hits.children], cursor: next, top: scroller.scrollTop });
  });
  if (memory.rows?.length) {
    fill(hits, ...memory.rows);
    offerMore(memory.cursor);
    scroller.scrollTop = memory.top ?? 0;
    return memory.chosen?.focus({ preventScroll: true });
  }
  input.focus();
  input.setSelectionRange(input.value.length, input.value.length);
  return search();
}

/** @param {Hit} hit */
function hitRow({ sessionId, position, name, title, agent, kind, at, snippet, marks }) {
  // Marks count code points, which a string's own indexes do not.
  const points = [...snippet];
  const text = make("p");
  let done = 0;
  for (const [start, end] of marks) {
    const marked = make("mark", {}, points.slice(start, end).join(""));
    text.append(points.slice(done, start).join(""), marked);
    done = end;
  }
  text.append(points.slice(done).join(""));
  const facts = ["", agent, kind, at && ago(at)].filter((fact) => fact != null).join(" · ");
  const heading = make("small", {}, make("b", {}, name || title || sessionId), facts);
  const words = marks.map(([start, end]) => points.slice(start, end).join(""));
  const href = addressOf(sessionId, position, [...new Set(words)].slice(0, MAX_WORDS));
  return make("li", {}, make("a", { href }, heading, text));
}
