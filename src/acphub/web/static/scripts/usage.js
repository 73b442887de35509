/** The page that shows tokens and dollars over time. */

import { bar, fill, make, select } from "./dom.js";
import { addressOf, dayOf, dollars, lagOf, monthOf, short, totalOf } from "./format.js";
import { hub } from "./hub.js";
import { nextFrame, sleep } from "./tasks.js";

/** @type {[keyof Tokens, string][]} */
const SERIES = [
  ["input", "Input"],
  ["cacheRead", "Cache read"],
  ["cacheWrite", "Cache write"],
  ["output", "Output"],
];
const PERIODS = {
  7: "Last 7 days",
  30: "Last 30 days",
  90: "Last 90 days",
  365: "Last year",
  all: "All time",
};
const MEASURES = { tokens: "Chart tokens", cost: "Chart cost" };
const GROUPS = {
  model: "By model",
  agent: "By agent",
  project: "By project",
  session: "By session",
};
const ROWS_AT_ONCE = 50;
// A transcript may claim any date.
const MAX_MONTHS = 240;
const RETRY_MILLISECONDS = 1000;

/** @typedef {{ key: string, label: string }} Column A day or a month of the chart. */

/** @param {HTMLElement} main @param {AbortSignal} signal @param {URLSearchParams} query */
export async function showUsage(main, signal, query) {
  /** @param {string} name @param {object} choices @param {string} usual */
  const chosen = (name, choices, usual) =>
    Object.keys(choices).find((each) => each === query.get(name)) ?? usual;
  const period = chosen("days", PERIODS, "30");
  const measure = chosen("chart", MEASURES, "tokens");
  const group = /** @type {keyof typeof GROUPS} */ (chosen("by", GROUPS, "model"));
  const days = period === "all" ? undefined : lastDays(Number(period));
  /** @param {string} name @returns {(value: string) => void} */
  const setter = (name) => (value) => {
    query.set(name, value);
    location.replace(`#/usage?${query}`);
  };
  const filters = make(
    "div",
    { class: "filters" },
    select("Period", PERIODS, period, setter("days")),
    select("Grouping", GROUPS, group, setter("by")),
    select("Chart", MEASURES, measure, setter("chart")),
  );
  const figures = make("div");
  fill(main, bar("Usage"), make("div", { class: "page" }, make("div", {}, filters, figures)));
  for (; ; await sleep(RETRY_MILLISECONDS).then(nextFrame)) {
    const [timed, grouped] = await Promise.all(
      [days ? "day" : "month", group].map((by) => usage(by, days?.[0].getTime(), signal)),
    );
    const behind = [timed.behind, grouped.behind].find((each) => each?.messages);
    const columns = days?.map((day) => ({ key: keyOf(day), label: dayOf(day) }));
    fill(
      figures,
      behind && make("p", { class: "nothing", role: "status" }, lagOf(behind)),
      totals(timed.total),
      ...(timed.rows.length
        ? [
            ...chart(columns ?? months(timed.rows), timed.rows, measure === "cost"),
            ...table(group, grouped.rows),
            make("p", { class: "nothing" }, aboutPrices(timed.unpricedModels)),
          ]
        : [make("p", { class: "nothing" }, "No agent reported any tokens in this period.")]),
    );
    if (!behind) return;
  }
}

/** Every page of a sum. @param {string} by @param {number | undefined} since @param {AbortSignal} signal */
async function usage(by, since, signal) {
  const { timeZone: timezone } = Intl.DateTimeFormat().resolvedOptions();
  /** @param {string} [cursor] @returns {Promise<Usage>} */
  const page = (cursor) =>
    hub.request("_acphub/usage", { by: [by], since, timezone, cursor }, { signal });
  const first = await page();
  for (let last = first; last.nextCursor; ) {
    last = await page(last.nextCursor);
    first.rows = first.rows.concat(last.rows);
  }
  return first;
}

/** @param {number} count */
function lastDays(count) {
  const now = new Date();
  return Array.from(
    { length: count },
    (_, n) => new Date(now.getFullYear(), now.getMonth(), now.getDate() - count + 1 + n),
  );
}

/** From the first month with usage to this one. @param {UsageRow[]} rows @returns {Column[]} */
function months(rows) {
  const first = rows.map((row) => row.month ?? "").toSorted()[0];
  const now = new Date();
  /** @type {Column[]} */
  const columns = [];
  do {
    const start = new Date(now.getFullYear(), now.getMonth() - columns.length);
    columns.unshift({ key: keyOf(start).slice(0, 7), label: monthOf(start) });
  } while (columns[0].key > first && columns.length < MAX_MONTHS);
  return columns;
}

/** @param {Date} day */
function keyOf(day) {
  const utc = new Date(Date.UTC(day.getFullYear(), day.getMonth(), day.getDate()));
  return utc.toISOString().slice(0, 10);
}

/** @param {UsageRow} total */
function totals(total) {
  /** @param {Parameters<typeof make>[2][]} name @param {string} figure @param {string} exact */
  const box = (name, figure, exact) =>
    make("div", {}, make("dt", {}, ...name), make("dd", {}, figure, make("small", {}, exact)));
  const counts = SERIES.map(([series, name]) => {
    const count = total.tokens[series] ?? 0;
    const dot = make("i", { class: "dot", "data-series": series });
    return box([dot, name], short(count), count < 1000 ? "" : count.toLocaleString());
  });
  const all = `${totalOf(total.tokens).toLocaleString()} tokens`;
  return make("dl", { class: "totals" }, box(["Cost"], dollars(total) || "–", all), ...counts);
}

/** @param {Column[]} columns @param {UsageRow[]} rows @param {boolean} isCost */
function chart(columns, rows, isCost) {
  const byKey = new Map(rows.map((row) => [row.day ?? row.month, row]));
  /** @param {UsageRow} [row] @returns {[string, number][]} */
  const partsOf = (row) =>
    isCost ? [["output", row?.cost ?? 0]] : SERIES.map(([it]) => [it, row?.tokens[it] ?? 0]);
  const most = Math.max(...rows.map((row) => (isCost ? (row.cost ?? 0) : totalOf(row.tokens))));
  const bars = columns.map(({ key, label }) => {
    const row = byKey.get(key);
    const figures = [`${totalOf(row?.tokens).toLocaleString()} tokens`, row && dollars(row)];
    const title = `${label}: ${figures.filter(Boolean).join(", ")}`;
    const column = make("div", { role: "img", "aria-label": title, title });
    for (const [series, size] of partsOf(row).filter(([, size]) => size)) {
      const part = column.appendChild(make("i", { "data-series": series }));
      part.style.height = `${(100 * size) / most}%`;
    }
    return column;
  });
  /** @param {string[]} labels */
  const axis = (...labels) =>
    make("div", { class: "axis" }, ...labels.map((label) => make("span", {}, label)));
  const unit = rows[0].day ? "day" : "month";
  const name = `${isCost ? "Cost" : "Tokens"} by ${unit}`;
  const marked = new Set([0, columns.length >> 1, columns.length - 1]);
  return [
    axis(`${isCost ? dollars({ cost: most }) : `${short(most)} tokens`} a ${unit}`),
    make("div", { class: "chart", role: "group", "aria-label": name }, ...bars),
    axis(...[...marked].map((index) => columns[index].label)),
  ];
}

/** @param {keyof typeof GROUPS} group @param {UsageRow[]} rows */
function table(group, rows) {
  const left = rows.toSorted(
    (a, b) => (b.cost ?? 0) - (a.cost ?? 0) || totalOf(b.tokens) - totalOf(a.tokens),
  );
  const body = make("tbody");
  const more = make("button", { type: "button", onclick: () => extend(10 * ROWS_AT_ONCE) });
  /** @param {number} count */
  function extend(count) {
    body.append(...left.splice(0, count).map((row) => tableRow(group, row)));
    more.textContent = `Show more (${left.length.toLocaleString()} left)`;
    more.hidden = !left.length;
  }
  extend(ROWS_AT_ONCE);
  const names = [...SERIES.map(([, name]) => name), "Cost"];
  const figures = names.map((name) => make("th", { class: "right" }, name));
  const head = make("thead", {}, make("tr", {}, make("th", {}, GROUPS[group]), ...figures));
  return [make("div", { class: "breakdown table" }, make("table", {}, head, body)), more];
}

/** @param {keyof typeof GROUPS} group @param {UsageRow} row */
function tableRow(group, row) {
  const name =
    group === "session"
      ? make("a", { href: addressOf(row.sessionId ?? "") }, row.title || row.sessionId)
      : (row[group] ?? "Unknown");
  const counts = SERIES.map(([series]) => {
    const count = row.tokens[series];
    const title = count?.toLocaleString() ?? "Not reported";
    return make("td", { class: "right", title }, count === null ? "–" : short(count));
  });
  const cost = make("td", { class: "right" }, dollars(row));
  return make("tr", {}, make("td", {}, name), ...counts, cost);
}

/** @param {(string | null)[]} unpriced */
function aboutPrices(unpriced) {
  const names = unpriced.map((model) => model ?? "unknown models").join(", ");
  const missing = names && ` No price is known for ${names}: add one in config.toml.`;
  return `Costs are at API prices, whatever your plan.${missing}`;
}
