// Saves a version of the page in a cache of its own, for sw.js to serve.
// The page downloads, not the service worker, whose installation a browser ends after a few minutes.

const SCOPE = new URL(".", import.meta.url).href;
const LISTING = "files.json";
const MARK = "Leafcoop-Integrity";

export const canKeep = () => "serviceWorker" in navigator;

export async function isKept() {
  return canKeep() && (await keptVersion()) !== undefined;
}

/** The bytes that a newer version would take to download, or null if none can be had. */
export async function newerVersion() {
  try {
    const [kept, listing] = [await keptVersion(), await fetchListing()];
    return kept && kept !== listing.version ? sizeOf(await lacking(listing)) : null;
  } catch {
    return null; // offline
  }
}

/** Downloads what this phone lacks, then switches to it. Until then an older version stays whole. */
export async function keep(report) {
  const listing = await fetchListing();
  const cache = await caches.open(`leafcoop ${SCOPE} ${listing.version}`);
  const total = sizeOf(await lacking(listing));
  let done = 0;
  for (const [name, { integrity }] of Object.entries(listing.files)) {
    const held = await heldCopy(name, integrity);
    await cache.put(name, held ?? (await download(name, integrity, (bytes) => report((done += bytes), total))));
  }
  await cache.put(LISTING, new Response(JSON.stringify(listing))); // tells sw.js that the cache is whole
  await activate();
  navigator.storage?.persist?.();
}

/** The version that the service worker serves, if its files are still there. */
async function keptVersion() {
  const registration = await navigator.serviceWorker.getRegistration();
  if (registration?.scope !== SCOPE || !registration.active) return undefined;
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = ({ data }) => resolve(data);
    registration.active.postMessage("version", [port2]);
  });
}

/** With a query, a request passes the service worker by. */
async function fromHost(name) {
  const response = await fetch(`${name}?fresh=${Date.now()}`, { cache: "no-store" }).catch(() => {
    throw new Error("Check the connection, and try again.");
  });
  if (!response.ok) throw new Error(`The server answered ${response.status} for ${name}.`);
  return response;
}

const fetchListing = async () => (await fromHost(LISTING)).json();

const sizeOf = (files) => files.reduce((total, { size }) => total + size, 0);

async function lacking({ files }) {
  const found = [];
  for (const [name, file] of Object.entries(files)) if (!(await heldCopy(name, file.integrity))) found.push(file);
  return found;
}

/** From an earlier version or an interrupted download. */
async function heldCopy(name, integrity) {
  for (const cacheName of await caches.keys()) {
    const response = await caches.match(name, { cacheName });
    if (response?.headers.get(MARK) === integrity) return response;
  }
}

async function download(name, integrity, count) {
  const response = await fromHost(name);
  const reader = response.body.getReader();
  const chunks = [];
  for (let part; !(part = await reader.read()).done; count(part.value.length)) chunks.push(part.value);
  const blob = new Blob(chunks);
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-512", await blob.arrayBuffer()));
  if (`sha512-${btoa(String.fromCharCode(...digest))}` !== integrity) {
    throw new Error(`${name} on the server is not the file that was exported.`);
  }
  return new Response(blob, { headers: { "Content-Type": response.headers.get("Content-Type"), [MARK]: integrity } });
}

async function activate() {
  const registration = await navigator.serviceWorker.register("sw.js", { updateViaCache: "none" });
  if (!registration.installing) await registration.update();
  const worker = registration.installing ?? registration.waiting ?? registration.active;
  while (worker?.state !== "activated") {
    if (!worker || worker.state === "redundant") throw new Error("The files on the server changed. Try again.");
    await new Promise((resolve) => worker.addEventListener("statechange", resolve, { once: true }));
  }
}
