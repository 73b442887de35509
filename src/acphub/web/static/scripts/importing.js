/** Reading the transcripts that agents left on the hub's machine. */

import { dialog, make } from "./dom.js";
import { counted } from "./format.js";
import { hub } from "./hub.js";

export async function importHistory() {
  const progress = make("p", { role: "status" }, "Looking for transcripts…");
  dialog("Import your history", progress);
  const importing = new AbortController();
  /** @param {any} event */
  const show = ({ detail }) => {
    progress.textContent = `Importing: ${detail.files} of ${detail.totalFiles} files`;
  };
  hub.addEventListener("_acphub/import_progress", show, { signal: importing.signal });
  try {
    progress.textContent = outcomeOf(await hub.request("_acphub/import", { progress: true }));
  } catch (error) {
    progress.textContent = /** @type {Error} */ (error).message;
  } finally {
    importing.abort();
  }
}

/** @param {{sessions: number, unchanged: number, failed: number}} result */
function outcomeOf({ sessions, unchanged, failed }) {
  const facts = [
    sessions && `Imported ${counted(sessions, "session")}.`,
    unchanged && `${counted(unchanged, "transcript")} had nothing new.`,
    failed && `${counted(failed, "file")} could not be read. \`acphub import\` says why.`,
  ];
  const nothing = "Found no transcripts. Name a folder with `acphub import PATH`.";
  return facts.filter(Boolean).join(" ") || nothing;
}
