/** Keeping one press from acting twice. */

const DOUBLE_MILLISECONDS = 500;
const DOUBLE_PIXELS = 16;

/**
 * After a control marked `data-once` has acted, the next prompt or turn may take its place. So the
 * second half of a double click or tap, and a key that is held down, do nothing there.
 */
export function ignoreRepeats() {
  /** @param {Event} event */
  const isGuarded = ({ target }) => target instanceof Element && target.closest("[data-once]");
  let last = { timeStamp: Number.NEGATIVE_INFINITY, x: 0, y: 0 };
  /** @param {MouseEvent} event */
  const onClick = (event) => {
    if (!isGuarded(event)) return;
    const isSoon = event.timeStamp - last.timeStamp < DOUBLE_MILLISECONDS;
    const isNear = Math.hypot(event.x - last.x, event.y - last.y) < DOUBLE_PIXELS;
    if (event.detail > 1 || (isSoon && isNear)) {
      event.preventDefault();
      event.stopPropagation();
    } else last = event;
  };
  addEventListener("click", onClick, { capture: true });
  // It would also take the focus back from where the first click sent it.
  addEventListener("mousedown", (event) => {
    if (event.detail > 1 && isGuarded(event)) event.preventDefault();
  });
  addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter" && isGuarded(event)) event.preventDefault();
  });
}
