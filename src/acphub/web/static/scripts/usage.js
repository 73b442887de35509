/** The page that shows token use by day. */

import { bar, fill, make, select } from "./dom.js";
import { addressOf, dayOf, lagOf, short, totalOf } from "./format.js";
import { hub } from "./hub.js";
import { nextFrame, sleep } from "./tasks.js";

/** @type {[keyof Tokens, string][]} */
const SERIES = [
  ["input", "Input"],
  ["cacheRead", "Cache read"],
  ["cacheWrite", "Cache write"],
  ["output", "Output"],
];
const PERIODS = { 7: "Last 7 days", 30: "Last 30 days", 90: "Last 90 days", 365: "Last year" };
const GROUPS = {
  model: "By model",
  agent: "By agent",
  project: "By project",
  session: "By session",
};
const MAX_TABLE_ROWS = 50;
const RETRY_MILLISECONDS = 1000;

/** @param {HTMLElement} main @param {AbortSignal} signal @param {URLSearchParams} query */
export async function showUsage(main, signal, query) {
  const count = Number(Object.keys(PERIODS).find((each) => each === query.get("days")) ?? 30);
  const group = /** @type {keyof typeof GROUPS} */ (query.get("by") ?? "model");
  const now = new Date();
  const days = Array.from(
    { length: count },
    (_, n) => new Date(now.getFullYear(), now.getMonth(), now.getDate() - count + 1 + n),
  );
  const { timeZone: timezone } = Intl.DateTimeFormat().resolvedOptions();
  /** @param {string} by @returns {Promise<Usage>} */
  const usage = (by) =>
    hub.request("_acphub/usage", { by: [by], since: days[0].getTime(), timezone }, { signal });
  /** @param {string} name @returns {(value: string) => void} */
  const setter = (name) => (value) => {
    query.set(name, value);
    location.replace(`#/usage?${query}`);
  };
  const filters = make(
    "div",
    { class: "filters" },
    select("Period", PERIODS, String(count), setter("days")),
    select("Grouping", GROUPS, group, setter("by")),
  );
  const figures = make("div");
  fill(main, bar("Usage"), make("div", { class: "page" }, make("div", {}, filters, figures)));
  for (; ; await sleep(RETRY_MILLISECONDS).then(nextFrame)) {
    const [daily, grouped] = await Promise.all([usage("day"), usage(group)]);
    const behind = [daily.behind, grouped.behind].find((each) => each?.messages);
    fill(
      figures,
      behind && make("p", { class: "nothing", role: "status" }, lagOf(behind)),
      totals(daily.total.tokens),
      ...(daily.rows.length
        ? [...chart(days, daily.rows), table(group, grouped.rows)]
        : [make("p", { class: "nothing" }, "No agent reported any tokens in this period.")]),
    );
    if (!behind) return;
  }
}

/** @param {Tokens} tokens */
function totals(tokens) {
  const boxes = SERIES.map(([series, name]) =>
    make(
      "div",
      {},
      make("dt", {}, make("i", { class: "dot", "data-series": series }), name),
      make("dd", {}, short(tokens?.[series] ?? 0)),
    ),
  );
  return make("dl", { class: "totals" }, ...boxes);
}

/** @param {Date[]} days @param {UsageRow[]} rows */
function chart(days, rows) {
  const byDay = new Map(rows.map((row) => [row.day, row.tokens]));
  const most = Math.max(1, ...rows.map((row) => totalOf(row.tokens)));
  const columns = days.map((day) => {
    const utc = new Date(Date.UTC(day.getFullYear(), day.getMonth(), day.getDate()));
    const tokens = byDay.get(utc.toISOString().slice(0, 10));
    const label = `${dayOf(day)}: ${totalOf(tokens).toLocaleString()} tokens`;
    const column = make("div", { role: "img", "aria-label": label, title: label });
    for (const [series] of SERIES) {
      if (!tokens?.[series]) continue;
      const part = column.appendChild(make("i", { "data-series": series }));
      part.style.height = `${(100 * tokens[series]) / most}%`;
    }
    return column;
  });
  /** @param {string[]} labels */
  const axis = (...labels) =>
    make("div", { class: "axis" }, ...labels.map((label) => make("span", {}, label)));
  return [
    axis(`${short(most)} tokens a day`),
    make("div", { class: "chart", role: "group", "aria-label": "Tokens by day" }, ...columns),
    axis(...[0, days.length >> 1, days.length - 1].map((index) => dayOf(days[index]))),
  ];
}

/** @param {keyof typeof GROUPS} group @param {UsageRow[]} rows */
function table(group, rows) {
  const largest = rows.toSorted((a, b) => totalOf(b.tokens) - totalOf(a.tokens));
  const body = largest.slice(0, MAX_TABLE_ROWS).map((row) => {
    const name =
      group === "session"
        ? make("a", { href: addressOf(row.sessionId ?? "") }, row.title || row.sessionId)
        : (row[group] ?? "Unknown");
    const cells = SERIES.map(([series]) => {
      const count = row.tokens[series];
      const title = count?.toLocaleString() ?? "Not reported";
      return make("td", { class: "right", title }, count === null ? "–" : short(count));
    });
    return make("tr", {}, make("td", {}, name), ...cells);
  });
  const names = SERIES.map(([, name]) => make("th", { class: "right" }, name));
  const head = make("tr", {}, make("th", {}, GROUPS[group]), ...names);
  const whole = make("table", {}, make("thead", {}, head), make("tbody", {}, ...body));
  return make("div", { class: "breakdown table" }, whole);
}
