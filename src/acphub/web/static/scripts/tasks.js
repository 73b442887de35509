/** Waiting, and not doing the same work twice at once. */

/** @param {number} milliseconds @returns {Promise<void>} */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** A hidden tab has no frames, so work behind this stops until it is seen again. */
export const nextFrame = () => new Promise(requestAnimationFrame);

/**
 * A function that runs `work`. Calls that come while it runs share one further run.
 * @param {() => Promise<unknown>} work
 */
export function coalesced(work) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}

/** `crypto.randomUUID` is missing on plain HTTP. */
export function uniqueId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
