// The service worker: serves the cache that offline.js filled. The export puts VERSION and HEADERS above.

const FAMILY = `leafcoop ${self.registration.scope} `;
const cacheName = FAMILY + VERSION;

const isWhole = async () => (await caches.match("files.json", { cacheName })) !== undefined;

async function install() {
  // A browser finds a new version by itself, long before its files are here. The old one must then stay.
  if (!(await isWhole())) throw new Error("This version has not been downloaded.");
  await self.skipWaiting();
}

async function activate() {
  const older = (await caches.keys()).filter((name) => name.startsWith(FAMILY) && name !== cacheName);
  await Promise.all([...older.map((name) => caches.delete(name)), self.clients.claim()]);
}

async function respond(request, url) {
  const held = await caches.match(url.pathname.replace(/\/$/, "/index.html"), { cacheName });
  return held ? new Response(held.body, { headers: { ...Object.fromEntries(held.headers), ...HEADERS } }) : fetch(request);
}

self.addEventListener("install", (event) => event.waitUntil(install()));
self.addEventListener("activate", (event) => event.waitUntil(activate()));
self.addEventListener("message", (event) => {
  event.waitUntil(isWhole().then((whole) => event.ports[0].postMessage(whole ? VERSION : undefined)));
});
self.addEventListener("fetch", (event) => {
  const { request } = event;
  const url = new URL(request.url);
  const ours = request.method === "GET" && url.href.startsWith(self.registration.scope);
  if (ours && !url.searchParams.has("fresh")) event.respondWith(respond(request, url));
});
