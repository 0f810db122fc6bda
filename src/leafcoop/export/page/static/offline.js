// Saves a version of the page, for sw.js to serve.
// The page downloads, not the service worker, whose installation a browser ends after a few minutes.
import { dropUnfinished, finder, isCopyOf, LISTING, marked, openParts, openVersion, piecesOf, SCOPE } from "./held.js";
import { Fault } from "./words.js";

const STALL_SECONDS = 30;

export const canKeep = () => "serviceWorker" in navigator;

export async function isKept() {
  return canKeep() && (await keptVersion()) !== undefined;
}

/** The bytes that a newer version would take to download, or null if none can be had. */
export async function newerVersion() {
  try {
    const [kept, listing] = [await keptVersion(), await fetchListing()];
    return kept && kept !== listing.version ? sizeOf(await lacking(listing, await finder())) : null;
  } catch {
    return null; // offline
  }
}

/**
 * Downloads what this phone lacks, then switches to it. Until then an older version stays whole.
 * `report(done, total)` is given bytes. Whatever ends it early throws a Fault, and the next call goes on from there.
 */
export async function keep(report, signal) {
  const listing = await fetchListing(signal);
  try {
    await dropUnfinished(listing);
    const [find, version, parts] = await Promise.all([finder(), openVersion(listing), openParts()]);
    const total = sizeOf(await lacking(listing, find));
    const { quota = Infinity, usage = 0 } = (await navigator.storage?.estimate?.().catch(() => {})) ?? {};
    if (total > quota - usage) throw new Fault("storage_full");
    let done = 0;
    for (const piece of piecesOf(listing)) {
      const cache = piece.isPart ? parts : version;
      if (isCopyOf(await cache.match(piece.name), piece)) continue;
      const held = await find(piece);
      await cache.put(piece.name, held ?? (await download(piece, (bytes) => report(done + bytes, total), signal)));
      if (!held) done += piece.size;
    }
    if (signal?.aborted) throw new Fault("download_cancelled");
    await version.put(LISTING, new Response(JSON.stringify(listing))); // tells sw.js that the version is whole
  } catch (error) {
    if (error instanceof Fault) throw error;
    throw new Fault(error.name === "QuotaExceededError" ? "storage_full" : "storage_failed", { cause: error.message });
  }
  await watched(activate, signal);
  navigator.storage?.persist?.();
}

/** The version that the service worker serves, if its files are still there. */
async function keptVersion() {
  const registration = await navigator.serviceWorker.getRegistration().catch(() => {}); // storage may be blocked
  if (registration?.scope !== SCOPE || !registration.active) return undefined;
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = ({ data }) => resolve(data);
    registration.active.postMessage("version", [port2]);
  });
}

const sizeOf = (pieces) => pieces.reduce((total, { size }) => total + size, 0);

async function lacking(listing, find) {
  const found = [];
  for (const piece of piecesOf(listing)) if (!(await find(piece))) found.push(piece);
  return found;
}

async function fetchListing(signal) {
  const text = await (await fromHost(LISTING, () => {}, signal)).blob.text();
  try {
    return JSON.parse(text);
  } catch {
    throw new Fault("download_cut"); // such as a Wi-Fi's page for signing in
  }
}

async function download(piece, count, signal) {
  const { blob, type } = await fromHost(piece.name, count, signal);
  const [kind, expected] = piece.integrity.split("-");
  const digest = await crypto.subtle.digest(kind.replace("sha", "SHA-"), await blob.arrayBuffer());
  if (btoa(String.fromCharCode(...new Uint8Array(digest))) !== expected) {
    throw new Fault("download_changed", { name: piece.name });
  }
  return marked(blob, piece, type);
}

/** With a query, a request passes the service worker by. `count` is given the bytes so far. */
function fromHost(name, count, signal) {
  return watched(async (ending, alive) => {
    const response = await fetch(`${name}?fresh=${Date.now()}`, { cache: "no-store", signal: ending });
    if (!response.ok) throw new Fault("download_missing", { name, status: response.status });
    const reader = response.body.getReader();
    const chunks = [];
    for (let size = 0, chunk; !(chunk = await reader.read()).done; alive()) {
      chunks.push(chunk.value);
      count((size += chunk.value.length));
    }
    const [blob, { headers }] = [new Blob(chunks), response];
    // Firefox may end a body that was cut as if it were whole.
    if (!headers.has("Content-Encoding") && blob.size < headers.get("Content-Length")) throw new Fault("download_cut");
    return { blob, type: headers.get("Content-Type") ?? "" };
  }, signal);
}

/** Runs `work(ending, alive)` until it is cancelled by `signal`, or has not called `alive` for too long. */
function watched(work, signal) {
  const ending = new AbortController();
  let timer, cancel;
  return new Promise((resolve, reject) => {
    const end = (key) => {
      reject(new Fault(key));
      ending.abort();
    };
    const alive = () => {
      clearTimeout(timer);
      timer = setTimeout(() => end("download_stalled"), STALL_SECONDS * 1000);
    };
    cancel = () => end("download_cancelled");
    if (signal?.aborted) return cancel();
    signal?.addEventListener("abort", cancel);
    alive();
    work(ending.signal, alive).then(resolve, (error) => (error instanceof Fault ? reject(error) : end("download_cut")));
  }).finally(() => {
    clearTimeout(timer);
    signal?.removeEventListener("abort", cancel);
  });
}

async function activate() {
  const registration = await navigator.serviceWorker.register("sw.js", { updateViaCache: "none" });
  if (!registration.installing) await registration.update();
  const worker = registration.installing ?? registration.waiting ?? registration.active;
  while (worker?.state !== "activated") {
    if (!worker || worker.state === "redundant") throw new Fault("download_changed", { name: "sw.js" });
    await new Promise((resolve) => worker.addEventListener("statechange", resolve, { once: true }));
  }
}
