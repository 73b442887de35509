/** The page that starts a session, and that welcomes someone to an empty hub. */

import { askToNotify } from "./device/notices.js";
import { bar, fill, hasKeyboard, make, toast } from "./dom.js";
import { addressOf } from "./format.js";
import { hub } from "./hub.js";
import { importHistory } from "./importing.js";
import { go } from "./navigation.js";
import { Composer } from "./prompts/composer.js";
import { addToDraft, NEW_SESSION, takeDraft } from "./prompts/drafts.js";
import { outbox } from "./prompts/outbox.js";
import { Queue } from "./prompts/queue.js";
import { agentMenu } from "./session/fork.js";
import { controlOf, prominentOf, settingsOf } from "./session/options.js";
import { policyName } from "./session/policy.js";
import { recall, recallJson, remember, rememberJson } from "./stored.js";
import { coalesced } from "./tasks.js";

/**
 * The choices that hold for one session only. Agent and folder stay for the next.
 * @typedef {object} Choices
 * @property {string} [policy]
 * @property {boolean} [worktree]
 * @property {Record<string, {value: string, call: Call}>} [settings] By the option's id.
 */

/** @returns {Choices} */
const choices = () => recallJson("choices") ?? {};
/** @param {Choices} change */
const choose = (change) => rememberJson("choices", { ...choices(), ...change });

outbox.addEventListener("started", () => rememberJson("choices", undefined));

/** How many of an agent's sessions to look through for its modes and models. */
const SESSIONS_FOR_OPTIONS = 5;

/** @param {HTMLElement} main @param {AbortSignal} signal */
export async function showStart(main, signal) {
  if (hub.readOnly) {
    fill(main, bar("acphub"), make("p", { class: "nothing" }, "This login can only read."));
    return;
  }
  /** @type {[{agents: Agent[], policies: string[]}, Listing, {home: string}]} */
  const [{ agents, policies }, listing, { home }] = await Promise.all([
    hub.request("_acphub/agents", {}, { signal }),
    hub.request("_acphub/view/sessions", { limit: 50 }, { signal }),
    hub.request("_acphub/view/folders", {}, { signal }),
  ]);
  const local = listing.rows.filter((row) => !row._meta.acphub.peer);
  const recent = [...new Set(local.map((row) => row._meta.acphub.project ?? row.cwd))];
  const agent = agentField(agents);
  const [folder, suggestions] = folderField(recall("folder") || recent[0] || home, recent, signal);
  const policy = policyField(policies);
  const settings = make("div", { class: "prominent" });
  const showSettings = coalesced(async () => {
    fill(settings);
    fill(settings, ...(await settingFields(agent.value, signal)));
  });
  agent.addEventListener("change", () => {
    remember("agent", agent.value);
    choose({ settings: {} });
    return showSettings();
  });
  folder.addEventListener("input", () => remember("folder", folder.value));

  /** The session that opens when it is ready: the one last asked for. */
  let awaited = outbox.prompts(NEW_SESSION).at(-1)?.turn;
  /** @param {any} event */
  async function onStarted({ detail: { turn, place } }) {
    const info = await hub.request("_acphub/info", { session: place }, { signal });
    if (turn !== awaited)
      return toast(make("a", { href: addressOf(place) }, "Open the new session"), 10);
    // What was typed meanwhile is the session's next prompt.
    addToDraft(place, takeDraft(NEW_SESSION));
    return go(addressOf(place), info);
  }
  outbox.addEventListener("started", onStarted, { signal });

  /** @param {Partial<Draft>} draft */
  function start(draft) {
    askToNotify({ onlyOnce: true });
    remember("agent", agent.value);
    remember("folder", folder.value);
    const cwd = folder.value.trim().replace(/^~(?=\/|$)/, () => home);
    const options = {
      agent: agent.value,
      policy: policy.value || undefined,
      worktree: choices().worktree,
    };
    const calls = Object.values(choices().settings ?? {}).map(({ call }) => call);
    awaited = outbox.add(NEW_SESSION, { ...draft, start: { cwd, options }, settings: calls });
  }

  function startDemo() {
    const start = { cwd: home, options: { agent: "demo" } };
    awaited = outbox.add(NEW_SESSION, { text: "/permission", start });
  }

  const composer = new Composer(NEW_SESSION, signal, start);
  composer.text.placeholder = "Describe a task";
  composer.text.rows = 3;
  composer.options.append(settings);
  const blank = { class: "plain-button", "data-once": true, onclick: () => start({}) };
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
      make("label", { class: "field" }, make("span", {}, "Permissions"), policy),
      suggestions,
    ),
    composer.element,
    make(
      "div",
      { class: "start-extras" },
      worktreeField(),
      make("button", blank, "Start without a prompt"),
    ),
    ...new Queue(NEW_SESSION, signal).elements,
    !listing.total &&
      make(
        "div",
        { class: "offers" },
        offer(
          "Try the demo agent",
          "A short scripted turn. It needs no key and edits no file.",
          startDemo,
        ),
        offer(
          "Import your history",
          "Read the transcripts that agents left on this machine.",
          importHistory,
        ),
      ),
  );
  fill(main, bar("New session"), make("div", { class: "page centred" }, content));
  if (hasKeyboard) composer.text.focus();
  showSettings();
}

/** @param {string[]} policies */
function policyField(policies) {
  const present = choices().policy;
  const options = policies.map(
    (each) => new Option(policyName(each), each, false, each === present),
  );
  const field = make("select", {}, new Option("As configured", ""), ...options);
  field.addEventListener("change", () => choose({ policy: field.value }));
  return field;
}

function worktreeField() {
  const box = make("input", { type: "checkbox", checked: choices().worktree });
  box.addEventListener("change", () => choose({ worktree: box.checked }));
  const title = "The agent gets a git branch and a folder of its own. Your files stay as they are.";
  return make("label", { class: "check", title }, box, "In a worktree");
}

/**
 * Menus for an agent's mode and model. It names those only once it runs, so they come from one of
 * its latest sessions.
 * @param {string} agent @param {AbortSignal} signal
 */
async function settingFields(agent, signal) {
  const _meta = { acphub: { agent, limit: SESSIONS_FOR_OPTIONS } };
  /** @type {{sessions: Row[]}} */
  const { sessions } = await hub.request("session/list", { _meta }, { signal });
  for (const { sessionId: session } of sessions) {
    const info = await hub.request("_acphub/info", { session }, { signal });
    const settings = prominentOf(settingsOf(info, (...call) => call));
    if (settings.length) return settings.filter(({ type }) => type === "select").map(settingField);
  }
  return [];
}

/** @param {import("./session/options.js").Setting} setting */
function settingField(setting) {
  const { id, name, options = [] } = setting;
  const currentValue = choices().settings?.[id]?.value ?? "";
  const unset = { value: "", name: `Default ${name.toLowerCase()}` };
  /** @param {string | boolean} value */
  const set = (value) => {
    const { [id]: _, ...settings } = choices().settings ?? {};
    if (value)
      settings[id] = { value: String(value), call: /** @type {Call} */ (setting.set(value)) };
    choose({ settings });
  };
  return controlOf({ ...setting, currentValue, options: [unset, ...options], set });
}

/** @param {Agent[]} agents */
function agentField(agents) {
  const usable = agents.filter((each) => each.available);
  const chosen =
    usable.find((each) => each.name === recall("agent")) ?? usable.find((each) => each.default);
  return agentMenu(agents, chosen?.name);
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

/** @param {string} title @param {string} detail @param {() => unknown} onclick */
const offer = (title, detail, onclick) =>
  make("button", { "data-once": true, onclick }, title, make("small", {}, detail));
