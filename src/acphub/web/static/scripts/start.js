/** The page that starts a session, and that welcomes someone to an empty hub. */

import { askToNotify } from "./device/notices.js";
import { bar, fill, hasKeyboard, make } from "./dom.js";
import { addressOf } from "./format.js";
import { hub } from "./hub.js";
import { Composer } from "./session/composer.js";
import { recall, remember } from "./stored.js";
import { coalesced, uniqueId } from "./tasks.js";

/** @typedef {{name: string, default: boolean, available: boolean}} Agent */

/** @param {HTMLElement} main @param {AbortSignal} signal */
export async function showStart(main, signal) {
  if (hub.readOnly) {
    fill(main, bar("acphub"), make("p", { class: "nothing" }, "This login can only read."));
    return;
  }
  /** @type {[{agents: Agent[]}, Listing, {home: string}]} */
  const [{ agents }, listing, { home }] = await Promise.all([
    hub.request("_acphub/agents", {}, { signal }),
    hub.request("_acphub/view/sessions", { limit: 50 }, { signal }),
    hub.request("_acphub/view/folders", {}, { signal }),
  ]);
  const local = listing.rows.filter((row) => !row._meta.acphub.peer);
  const recent = [...new Set(local.map((row) => row.cwd))];
  const agent = agentField(agents);
  const [folder, suggestions] = folderField(recall("folder") || recent[0] || home, recent, signal);
  const progress = make("p", { role: "status" });
  // Trying again after a failure must not leave a second session behind.
  const attempt = uniqueId();

  /** @param {string} name @param {string} path @param {Block[]} prompt */
  async function start(name, path, prompt) {
    const cwd = path.trim().replace(/^~(?=\/|$)/, () => home);
    const key = `${attempt}:${name}:${cwd.slice(-60)}`;
    const acphub = { agent: name, key, follow: false };
    progress.textContent = `Starting ${name}…`;
    try {
      const params = { cwd, mcpServers: [], _meta: { acphub } };
      const { sessionId } = await hub.request("session/new", params);
      const _meta = { acphub: { turn: attempt } };
      if (prompt.length) await hub.request("_acphub/submit", { sessionId, prompt, _meta });
      if (!signal.aborted) location.hash = addressOf(sessionId);
    } finally {
      progress.textContent = "";
    }
  }

  /** @param {Block[]} prompt */
  async function startChosen(prompt) {
    askToNotify({ onlyOnce: true });
    await start(agent.value, folder.value, prompt);
    remember("agent", agent.value);
    remember("folder", folder.value);
  }

  const composer = new Composer("new", startChosen);
  composer.text.placeholder = "Describe a task";
  composer.text.rows = 3;
  const blank = { type: "button", class: "plain-button", onclick: () => startChosen([]) };
  composer.options.append(make("button", blank, "Start without a prompt"));
  const demo = () => start("demo", home, [{ type: "text", text: "/permission" }]);
  const content = make(
    "div",
    {},
    make("h2", {}, listing.total ? "What should an agent do?" : "Welcome to acphub"),
    !listing.total && make("p", {}, "Sessions from your editor, terminal and browser meet here."),
    make(
      "div",
      { class: "start-fields" },
      make("label", { class: "field" }, make("span", {}, "Agent"), agent),
      make("label", { class: "field" }, make("span", {}, "Folder"), folder),
      suggestions,
    ),
    composer.element,
    progress,
    !listing.total &&
      make(
        "div",
        { class: "offers" },
        offer(
          "Try the demo agent",
          "A short scripted turn. It needs no key and edits no file.",
          demo,
        ),
        offer("Import your history", "Read the transcripts that agents left on this machine.", () =>
          importHistory(progress),
        ),
      ),
  );
  fill(main, bar("New session"), make("div", { class: "page centred" }, content));
  if (hasKeyboard) composer.text.focus();
  // A phone shows either this page or the list, and an empty list is no welcome.
  if (!listing.total) document.body.removeAttribute("data-list");
}

/** @param {Agent[]} agents */
function agentField(agents) {
  const usable = agents.filter((each) => each.available);
  const chosen =
    usable.find((each) => each.name === recall("agent")) ?? usable.find((each) => each.default);
  const options = agents.map(({ name, available }) =>
    make(
      "option",
      { value: name, selected: name === chosen?.name },
      available ? name : `${name} (not installed)`,
    ),
  );
  return make("select", {}, ...options);
}

/**
 * @param {string} value @param {string[]} recent @param {AbortSignal} signal
 * @returns {[HTMLInputElement, HTMLElement]}
 */
function folderField(value, recent, signal) {
  const list = make("datalist", { id: "folders" }, ...recent.map((path) => new Option(path)));
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const input = make("input", { value, list: "folders", ...plain });
  const suggest = coalesced(async () => {
    const { folders } = await hub.request(
      "_acphub/view/folders",
      { start: input.value },
      { signal },
    );
    fill(list, ...[...new Set([...recent, ...folders])].map((path) => new Option(path)));
  });
  input.addEventListener("input", suggest);
  return [input, list];
}

/** @param {string} title @param {string} detail @param {() => Promise<unknown>} action */
function offer(title, detail, action) {
  const button = make("button", {}, title, make("small", {}, detail));
  button.addEventListener("click", () => {
    button.disabled = true;
    return action().finally(() => {
      button.disabled = false;
    });
  });
  return button;
}

/** @param {HTMLElement} progress */
async function importHistory(progress) {
  /** @param {any} event */
  const show = ({ detail }) => {
    progress.textContent = `Importing: ${detail.files} of ${detail.totalFiles} files`;
  };
  progress.textContent = "Looking for transcripts…";
  hub.addEventListener("_acphub/import_progress", show);
  const { sessions, failed } = await hub
    .request("_acphub/import", { progress: true })
    .finally(() => {
      hub.removeEventListener("_acphub/import_progress", show);
      progress.textContent = "";
    });
  const outcome = sessions
    ? `Imported ${sessions.toLocaleString()} session${sessions === 1 ? "" : "s"}.`
    : "Found no transcripts. Name a folder with `acphub import PATH`.";
  progress.textContent = failed
    ? `${outcome} Unreadable files: ${failed}. \`acphub import\` says why.`
    : outcome;
}
