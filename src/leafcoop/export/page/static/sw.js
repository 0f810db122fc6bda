// The service worker: serves the caches that held.js describes. The export puts VERSION and HEADERS above.

const SCOPE = self.registration.scope;
const FAMILY = `leafcoop ${SCOPE} `;
const PARTS = `leafcoop-parts ${SCOPE}`;
const cacheName = FAMILY + VERSION;

const readListing = async () => (await caches.match("files.json", { cacheName }))?.json();

/** A large file is held in parts, or whole if a page that predates parts saved it. */
async function heldFile(name) {
  const whole = await caches.match(SCOPE + name, { cacheName });
  const parts = whole ? undefined : (await readListing())?.files[name]?.parts;
  if (!parts) return whole;
  const held = await Promise.all(parts.map((part) => caches.match(part.name, { cacheName: PARTS })));
  return held.every(Boolean) ? new Response(new Blob(await Promise.all(held.map((part) => part.blob())))) : undefined;
}

async function isWhole() {
  const listing = await readListing();
  if (!listing) return false;
  const held = new Set([...(await urlsIn(cacheName)), ...(await urlsIn(PARTS))]);
  const has = (name) => held.has(SCOPE + name);
  return Object.entries(listing.files).every(([name, { parts }]) => has(name) || parts?.every((part) => has(part.name)));
}

const urlsIn = async (name) => (await (await caches.open(name)).keys()).map(({ url }) => url);

async function install() {
  // A browser finds a new version by itself, long before its files are here. The old one must then stay.
  if (!(await isWhole())) throw new Error("This version has not been downloaded.");
  await self.skipWaiting();
}

async function activate() {
  const older = (await caches.keys()).filter((name) => name.startsWith(FAMILY) && name !== cacheName);
  const files = Object.values((await readListing()).files);
  const needed = new Set(files.flatMap(({ parts = [] }) => parts.map(({ name }) => SCOPE + name)));
  const parts = await caches.open(PARTS);
  const stale = (await urlsIn(PARTS)).filter((url) => !needed.has(url));
  await Promise.all([...older.map((name) => caches.delete(name)), ...stale.map((url) => parts.delete(url))]);
  await self.clients.claim();
}

async function respond(request, name) {
  const held = await heldFile(name || "index.html");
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
  if (request.method !== "GET" || !url.href.startsWith(SCOPE) || url.searchParams.has("fresh")) return;
  const name = (url.origin + url.pathname).slice(SCOPE.length);
  if (!name.startsWith("v1/")) event.respondWith(respond(request, name)); // those are the hub's, or the endpoint's
});
