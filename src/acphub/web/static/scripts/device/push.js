/** Web Push for this device, and telling the hub when no device needs it. */

import { dialog, fill, make, trustedScript } from "../dom.js";
import { hub } from "../hub.js";
import { go } from "../navigation.js";
import { recall, remember } from "../stored.js";
import { uniqueId } from "../tasks.js";
import { askToNotify, canNotify } from "./notices.js";

const REPORT_MILLISECONDS = 5000;
/** Someone who has not touched the page for this long may have walked away from it. */
const AWAY_MILLISECONDS = 60_000;
/** Time to lock the phone. */
const TEST_SECONDS = 3;

const canPush = canNotify && "PushManager" in window;
const isInstalled = matchMedia("(display-mode: standalone)").matches;

async function registered() {
  await navigator.serviceWorker.register(trustedScript("static/service-worker.js"), { scope: "/" });
  return navigator.serviceWorker.ready;
}

async function subscribe() {
  const { pushManager } = await registered();
  const { key } = await hub.request("_acphub/push/key");
  // One for another hub's key is no good.
  if (recall("push") !== key) await (await pushManager.getSubscription())?.unsubscribe();
  const made = await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: key });
  await hub.request("_acphub/push/subscribe", made.toJSON());
  remember("push", key);
}

/** This works while the hub is out of reach: the push service then refuses its messages. */
export async function stopPushes() {
  remember("push", "");
  const registration = await navigator.serviceWorker?.getRegistration();
  for (const each of (await registration?.getNotifications()) ?? []) each.close();
  await (await registration?.pushManager?.getSubscription())?.unsubscribe();
}

/** Why this browser cannot have push messages, and what to do. */
function obstacle() {
  if (!isSecureContext) return "Notifications need HTTPS. `acphub open --qr` says how to get it.";
  if (canPush) return "";
  return "standalone" in navigator && !isInstalled
    ? "First add this page to the Home Screen: Share, then Add to Home Screen. Open it from there, and sign in with the code from `acphub open --code`."
    : "This browser has no Web Push.";
}

export function showNotificationSettings() {
  const state = make("p");
  const outcome = make("p", { role: "status" });
  const buttons = make("div", { class: "choices" });
  /** @param {string} label @param {string} style @param {() => Promise<string>} action */
  function button(label, style, action) {
    async function onclick() {
      buttons.inert = true;
      outcome.textContent = await action().catch((error) => error.message);
      buttons.inert = false;
      show();
    }
    return make("button", { type: "button", class: style, onclick }, label);
  }
  async function turnOn() {
    if ((await askToNotify()) !== "granted") return "Allow notifications in the site's settings.";
    outcome.textContent = "Asking the browser's push service…";
    await subscribe();
    return "";
  }
  async function turnOff() {
    await Promise.all([stopPushes(), hub.request("_acphub/push/unsubscribe")]);
    return "";
  }
  async function test() {
    outcome.textContent = `A test goes out in ${TEST_SECONDS} seconds. Lock the screen, if you like.`;
    await hub.request("_acphub/push/test", { seconds: TEST_SECONDS }, { once: true });
    return "The push service took the test.";
  }
  function show() {
    const what = "when a session needs you or a turn ends, also with the page closed.";
    const isOn = Boolean(recall("push"));
    state.textContent = obstacle() || `This device ${isOn ? "is" : "can be"} told ${what}`;
    if (obstacle()) return;
    if (!isOn) fill(buttons, button("Turn on", "primary", turnOn));
    else
      fill(
        buttons,
        button("Send a test", "primary", test),
        button("Turn off", "secondary", turnOff),
      );
  }
  show();
  return dialog("Notifications", make("div", { class: "stack" }, state, buttons, outcome));
}

export async function startPushes() {
  reportAttention();
  navigator.serviceWorker?.addEventListener("message", ({ data }) => go(data.address));
  navigator.serviceWorker?.startMessages();
  // A browser may replace its subscription, and a new login has none yet.
  if (canPush && recall("push") && Notification.permission === "granted") await subscribe();
  else if (isInstalled && isSecureContext) await registered();
}

function reportAttention() {
  const tab = uniqueId();
  let touched = Date.now();
  let wasWatching = false;
  function report(isShown = !document.hidden) {
    const watching = isShown && Date.now() - touched < AWAY_MILLISECONDS;
    if (hub.isUp && (watching || wasWatching)) {
      hub.request("_acphub/push/attention", { tab, watching }, { once: true }).catch(() => {});
    }
    wasWatching = watching;
  }
  const onTouch = () => {
    touched = Date.now();
    if (!wasWatching) report();
  };
  for (const name of ["keydown", "pointerdown", "pointermove", "wheel"]) {
    addEventListener(name, onTouch, { passive: true, capture: true });
  }
  document.addEventListener("visibilitychange", () => (document.hidden ? report() : onTouch()));
  addEventListener("pagehide", () => report(false));
  hub.addEventListener("up", () => report());
  setInterval(() => report(), REPORT_MILLISECONDS);
  report();
}
