/** Runs with the page closed: shows the hub's push messages, and opens the page at a tap. */

// TypeScript cannot hold the types of pages and of workers in one project.
const worker = /** @type {any} */ (self);

const AWAY = `<!doctype html><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark"><meta http-equiv="refresh" content="3">
<title>acphub</title><p style="margin: 40vh 1rem; font: 1rem system-ui; text-align: center">
The hub cannot be reached. Trying again…`;

worker.addEventListener("install", () => worker.skipWaiting());

// Each message must show something, or Safari ends the subscription.
worker.addEventListener("push", (/** @type {any} */ event) => {
  const { title, body, address, tag } = event.data.json();
  const icon = "/static/icon-192.png";
  const options = { body, tag, icon, renotify: Boolean(tag), data: address };
  event.waitUntil(worker.registration.showNotification(title, options));
});

worker.addEventListener("notificationclick", (/** @type {any} */ event) => {
  event.notification.close();
  event.waitUntil(show(event.notification.data));
});

// An installed app has no button to reload the browser's own error page.
worker.addEventListener("fetch", (/** @type {any} */ event) => {
  if (event.request.mode !== "navigate") return;
  const headers = { "Content-Type": "text/html; charset=utf-8" };
  event.respondWith(fetch(event.request).catch(() => new Response(AWAY, { headers })));
});

/** @param {string} address */
async function show(address) {
  const [page] = await worker.clients.matchAll({ type: "window", includeUncontrolled: true });
  if (!page) return worker.clients.openWindow(`/${address}`);
  page.postMessage({ address });
  return page.focus();
}
