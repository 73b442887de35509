/** The session list. It holds only the rows near the visible ones, however many there are. */

import { totalsOf } from "./changes/parts.js";
import { noteWaiting } from "./device/notices.js";
import { fill, find, make } from "./dom.js";
import { addressOf, ago, counted, ownerOf, stateOf, titleOf } from "./format.js";
import { hub } from "./hub.js";
import { recall, recallJson, remember, rememberJson } from "./stored.js";
import { coalesced, sleep } from "./tasks.js";

const ROW_REMS = 3.375;
const SPARE_ROWS = 15;

/** @param {Row | Project} line */
const keyOf = (line) => ("sessionId" in line ? line.sessionId : ` ${line.project}`);
/** @param {string} path */
const lastName = (path) => path.split("/").findLast(Boolean) ?? path;
/** @returns {string[]} */
const foldedProjects = () => recallJson("folded") ?? [];

export class Sidebar {
  /** @type {(Row | Project)[]} */
  #rows = [];
  #offset = 0;
  #total = 0;
  #current = "";
  /** Rows keep their elements, and so the focus. @type {Map<string, HTMLElement>} */
  #items = new Map();
  #scroller = find("#sessions");
  #list = find("#sessions ul");
  #status = /** @type {HTMLSelectElement} */ (find("#status-filter"));
  #agent = /** @type {HTMLSelectElement} */ (find("#agent-filter"));
  text = /** @type {HTMLInputElement} */ (find("#find input"));

  constructor() {
    const deepSearch = /** @type {HTMLAnchorElement} */ (find("#deep-search"));
    for (const filter of [this.text, this.#status, this.#agent]) {
      filter.addEventListener("input", () => {
        deepSearch.hidden = !this.text.value.trim();
        deepSearch.hash = `#/search?${new URLSearchParams({ q: this.text.value })}`;
        this.#scroller.scrollTop = 0;
        this.refresh();
      });
    }
    find("#find").addEventListener("submit", (event) => {
      event.preventDefault();
      deepSearch.click();
    });
    deepSearch.addEventListener("click", () => {
      setTimeout(() => {
        this.text.value = "";
        this.text.dispatchEvent(new Event("input"));
      });
    });
    const byProject = find("#by-project");
    byProject.ariaPressed = String(Boolean(recall("by-project")));
    byProject.addEventListener("click", () => {
      remember("by-project", recall("by-project") ? "" : "yes");
      byProject.ariaPressed = String(Boolean(recall("by-project")));
      this.refresh();
    });
    this.#scroller.addEventListener("scroll", () => this.#cover(), { passive: true });
    new ResizeObserver(() => this.#cover()).observe(this.#scroller);
    find("#sidebar").addEventListener("keydown", (event) => this.#moveFocus(event));
    // Filtering a huge list takes the hub's renderer a while, which a live session needs too.
    const keepCurrent = coalesced(async () => {
      const began = performance.now();
      await this.refresh();
      await sleep(Math.min(3 * (performance.now() - began), 1000));
    });
    hub.addEventListener("changed", keepCurrent);
    setInterval(() => this.#show(), 30_000);
  }

  /** @param {string} sessionId */
  select(sessionId) {
    this.#current = sessionId;
    this.#show();
  }

  /** Open the session above or below the present one. @param {1 | -1} direction */
  step(direction) {
    const rows = this.#rows.filter((line) => "sessionId" in line);
    const index = rows.findIndex((row) => row.sessionId === this.#current);
    const row = rows[index < 0 ? 0 : index + direction];
    if (!row) return;
    location.hash = addressOf(row.sessionId);
    this.#items.get(row.sessionId)?.scrollIntoView({ block: "nearest" });
  }

  refresh = coalesced(async () => {
    const [first, end] = this.#visible();
    const offset = Math.max(first - SPARE_ROWS, 0);
    const filter = { text: this.text.value, status: this.#status.value, agent: this.#agent.value };
    const limit = Math.min(end + SPARE_ROWS - offset, 200);
    const part = {
      offset,
      limit,
      byProject: Boolean(recall("by-project")),
      folded: foldedProjects(),
    };
    /** @type {Listing<Row | Project>} */
    const listing = await hub.request("_acphub/view/sessions", { ...filter, ...part });
    this.#rows = listing.rows;
    this.#offset = offset;
    this.#total = listing.lines;
    noteWaiting(listing.waiting);
    this.#showAgents(listing.agents);
    const nothing = find(".nothing", this.#scroller);
    nothing.hidden = listing.total > 0;
    nothing.textContent = Object.values(filter).some(Boolean)
      ? "No session matches."
      : "No sessions yet.";
    find("#count").textContent = listing.total ? listing.total.toLocaleString() : "";
    this.#show();
  });

  #visible() {
    const pixels =
      ROW_REMS * Number.parseFloat(getComputedStyle(document.documentElement).fontSize);
    const { scrollTop, clientHeight } = this.#scroller;
    return [Math.floor(scrollTop / pixels), Math.ceil((scrollTop + clientHeight) / pixels)];
  }

  #cover() {
    const [first, end] = this.#visible();
    const margin = SPARE_ROWS / 3;
    const lacksAbove = Math.max(first - margin, 0) < this.#offset;
    const lacksBelow = Math.min(end + margin, this.#total) > this.#offset + this.#rows.length;
    if (lacksAbove || lacksBelow) this.refresh();
  }

  /** @param {string[]} agents */
  #showAgents(agents) {
    const { value, dataset } = this.#agent;
    if (dataset.agents === agents.join()) return;
    dataset.agents = agents.join();
    const names = [...new Set([...agents, value])].filter(Boolean);
    const options = names.map((name) => new Option(name, name, false, name === value));
    fill(this.#agent, new Option("Any agent", ""), ...options);
  }

  #show() {
    const focused = this.#list.querySelector(":focus");
    const old = this.#items;
    this.#items = new Map();
    this.#list.style.height = `${this.#total * ROW_REMS}rem`;
    for (const [id, item] of old) {
      if (!this.#rows.some((line) => keyOf(line) === id)) item.remove();
    }
    this.#rows.forEach((row, index) => {
      const item = old.get(keyOf(row)) ?? make("li", {}, this.#controlOf(row));
      this.#items.set(keyOf(row), item);
      if ("sessionId" in row) this.#describe(find("a", item), row);
      else this.#describeProject(find("button", item), row);
      item.style.top = `${(this.#offset + index) * ROW_REMS}rem`;
      item.ariaPosInSet = String(this.#offset + index + 1);
      item.ariaSetSize = String(this.#total);
      const present = this.#list.children[index] ?? null;
      if (present !== item) this.#list.insertBefore(item, present);
    });
    // The list is one stop for Tab; the arrow keys move within it.
    const stop =
      this.#list.querySelector("[aria-current]") ?? this.#list.querySelector("a, button");
    stop?.setAttribute("tabindex", "0");
    if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  }

  /** @param {Row | Project} line */
  #controlOf(line) {
    if ("sessionId" in line) return make("a", { href: addressOf(line.sessionId) });
    const onclick = () => {
      const folded = new Set(foldedProjects());
      if (!folded.delete(line.project)) folded.add(line.project);
      rememberJson("folded", [...folded]);
      return this.refresh();
    };
    const name = make("b", {}, lastName(line.project));
    return make("button", { class: "project", title: line.project, onclick }, name, make("span"));
  }

  /** @param {HTMLElement} button @param {Project} project */
  #describeProject(button, { count, folded }) {
    button.tabIndex = -1;
    button.ariaExpanded = String(!folded);
    find("span", button).textContent = counted(count, "session");
  }

  /** @param {HTMLElement} link @param {Row} row */
  #describe(link, row) {
    const { status, words } = stateOf(row);
    const when = ["Idle", "Closed", "Offline"].includes(words) ? ago(row.updatedAt ?? "") : words;
    const { unread = false, archived, project, changes } = row._meta.acphub;
    const where = [
      archived && "Archived",
      ownerOf(row),
      lastName(project ?? row.cwd),
      changes?.files && totalsOf(changes),
    ]
      .filter(Boolean)
      .join(" · ");
    link.tabIndex = -1;
    link.ariaCurrent = row.sessionId === this.#current ? "page" : null;
    const shown = [status, titleOf(row), when, where, unread].join();
    if (link.dataset.shown === shown) return;
    link.dataset.shown = shown;
    link.toggleAttribute("data-unread", unread);
    link.title = `${titleOf(row)}\n${row.cwd}`;
    fill(
      link,
      make("span", { class: "dot", "data-status": status }),
      make("span", { class: "name" }, titleOf(row)),
      unread && make("span", { class: "unseen" }, ", unread,"),
      make("span", { class: "when" }, when),
      make("span", { class: "where" }, where),
    );
  }

  /** @param {KeyboardEvent} event */
  #moveFocus(event) {
    const stops = /** @type {HTMLElement[]} */ ([
      this.text,
      ...this.#list.querySelectorAll("a, button"),
    ]);
    const index = stops.indexOf(/** @type {HTMLElement} */ (event.target));
    if (index < 0 || event.altKey || !["ArrowDown", "ArrowUp"].includes(event.key)) return;
    event.preventDefault();
    stops[index + (event.key === "ArrowUp" ? -1 : 1)]?.focus();
  }
}
