/** Going on in a copy of a session. */

import { make, toast, working } from "../dom.js";
import { addressOf, titleOf } from "../format.js";
import { hub } from "../hub.js";
import { go } from "../navigation.js";
import { uniqueId } from "../tasks.js";

/** Opens the fork only for someone who is still waiting for it. @param {Row} row */
export async function fork(row) {
  const _meta = { acphub: { key: uniqueId(), follow: false } };
  const { result: info, isAwaited } = await working(`Forking “${titleOf(row)}”…`, async () => {
    const params = { sessionId: row.sessionId, cwd: row.cwd, _meta };
    const { sessionId } = await hub.request("session/fork", params);
    return /** @type {Info} */ (await hub.request("_acphub/info", { session: sessionId }));
  });
  const href = addressOf(info.session.sessionId);
  if (isAwaited) go(href, info);
  else toast(make("a", { href }, `Open the fork of “${titleOf(row)}”`), 30);
}
