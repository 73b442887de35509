/** Prompts that are being written: one for each session, and one for a new session. */

import { onChangeElsewhere, recall, remember } from "../stored.js";
import { dropImage } from "./images.js";

/** Stands in place of a session's id. */
export const NEW_SESSION = "new";

/** Its event `changed` says that some draft did, other than by typing in this tab. */
export const drafts = new EventTarget();
const tell = () => drafts.dispatchEvent(new Event("changed"));
onChangeElsewhere((key) => key.startsWith("draft") && tell());

/** @param {string} place @returns {Draft} */
export function draftOf(place) {
  return {
    text: recall(`draft:${place}`),
    images: recall(`draft-images:${place}`).split(" ").filter(Boolean),
    problem: recall(`draft-problem:${place}`),
  };
}

/** @param {string} place @param {string} text */
export const keepTyped = (place, text) => remember(`draft:${place}`, text);

/** @param {string} place @param {Partial<Draft>} change */
export function changeDraft(place, change) {
  const { text, images, problem } = { ...draftOf(place), ...change };
  keepTyped(place, text);
  remember(`draft-images:${place}`, images.join(" "));
  remember(`draft-problem:${place}`, problem);
  tell();
}

/** Empty a draft, and return what it had. @param {string} place */
export function takeDraft(place) {
  const draft = draftOf(place);
  changeDraft(place, { text: "", images: [], problem: "" });
  return draft;
}

/** Put something ahead of what a draft has already. @param {string} place @param {Draft} added */
export function addToDraft(place, { text, images, problem }) {
  const present = draftOf(place);
  changeDraft(place, {
    text: [text, present.text].filter(Boolean).join("\n\n"),
    images: [...images, ...present.images],
    problem: problem || present.problem,
  });
}

/** @param {string} place */
export const discardDraft = (place) => Promise.all(takeDraft(place).images.map(dropImage));
