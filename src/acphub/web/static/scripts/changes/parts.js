/** What the modules about changes share, and the link to them from a session's page. */

import { fill, make } from "../dom.js";
import { counted } from "../format.js";
import { go } from "../navigation.js";

/** @param {string} id @param {number} [turn] */
export const changesAddress = (id, turn) =>
  `#/changes/${encodeURIComponent(id)}${turn ? `?turn=${turn}` : ""}`;

/** @param {{files: number, added?: number, removed?: number}} totals */
export function totalsOf({ files, added, removed }) {
  const lines = added === undefined ? "" : ` +${added} −${removed}`;
  return counted(files, "file") + lines;
}

/** @param {number} added @param {number} removed */
export function countsOf(added, removed) {
  return make(
    "span",
    { class: "counts" },
    make("span", { class: "added" }, `+${added.toLocaleString()}`),
    " ",
    make("span", { class: "removed" }, `−${removed.toLocaleString()}`),
  );
}

/** Keep `link` a link to the changes of the session `row`. @param {HTMLElement} link @param {Row} row */
export function showChangesLink(link, row) {
  const { changes } = row._meta.acphub;
  link.hidden = !changes;
  const label = changes ? `Changes: ${totalsOf(changes)}` : "";
  if (!changes || link.title === label) return;
  link.title = link.ariaLabel = label;
  link.setAttribute("href", changesAddress(row.sessionId));
  fill(link, countsOf(changes.added, changes.removed));
}

/** Make the counts at the end of each turn lead to its changes. @param {HTMLElement} transcript @param {string} id */
export function openChangesOfTurns(transcript, id) {
  transcript.addEventListener("click", ({ target }) => {
    const button = /** @type {Element} */ (target).closest("[data-action=changes]");
    if (button) go(changesAddress(id, Number(button.getAttribute("data-turn"))));
  });
}

/**
 * Fill `holder` with one piece now, and with the next whenever its end comes near the screen.
 * @param {HTMLElement} holder @param {AbortSignal} signal
 * @param {() => Promise<{piece: HTMLElement, isLast: boolean}>} nextPiece
 */
export async function inPieces(holder, signal, nextPiece) {
  const end = holder.appendChild(make("div", { class: "more-to-come" }));
  for (;;) {
    const { piece, isLast } = await nextPiece();
    end.before(piece);
    emptyWhileFar(piece);
    if (isLast) return end.remove();
    await new Promise((resolve) => {
      const watcher = new IntersectionObserver(
        (entries) => {
          if (!entries.some((entry) => entry.isIntersecting)) return;
          watcher.disconnect();
          resolve(undefined);
        },
        { root: holder.closest(".page"), rootMargin: "800px" },
      );
      watcher.observe(end);
    });
    signal.throwIfAborted();
  }
}

/**
 * Even elements that the browser skips make each frame slower, so these leave the document.
 * @param {HTMLElement} piece Its style has `content-visibility: auto`.
 */
function emptyWhileFar(piece) {
  const away = new DocumentFragment();
  piece.addEventListener("contentvisibilityautostatechange", (/** @type {any} */ event) => {
    if (event.target !== piece) return;
    piece.style.height = event.skipped ? `${piece.getBoundingClientRect().height}px` : "";
    if (event.skipped) away.append(...piece.childNodes);
    else piece.append(away);
  });
}
