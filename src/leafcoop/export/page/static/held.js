// What this phone holds of the page's files. export/page/listing.py describes the listing and its parts.
// Each version has a cache of whole files, and all share one cache of parts. sw.js reads both.

export const SCOPE = new URL(".", import.meta.url).href;
export const LISTING = "files.json";

const FAMILY = `leafcoop ${SCOPE} `;
const PARTS = `leafcoop-parts ${SCOPE}`;
const MARK = "Leafcoop-Integrity";

export const openVersion = (listing) => caches.open(FAMILY + listing.version);
export const openParts = () => caches.open(PARTS);

/** A piece is what is fetched at once: a small file, or a part of a large one. It is `{name, integrity, size, isPart}`. */
export const piecesOfFile = (name, file) => file.parts?.map((part) => ({ ...part, isPart: true })) ?? [{ name, ...file }];

/** Those of a listing, each once. */
export function piecesOf({ files }) {
  const pieces = Object.entries(files).flatMap(([name, file]) => piecesOfFile(name, file));
  return [...new Map(pieces.map((piece) => [piece.name, piece])).values()];
}

export const marked = (blob, { integrity }, type = blob.type) =>
  new Response(blob, { headers: { "Content-Type": type, [MARK]: integrity } });

export const isCopyOf = (response, { integrity }) => response?.headers.get(MARK) === integrity;

/** Resolves to a function that finds a piece in any version or interrupted download, as a Response. */
export async function finder() {
  const versions = await versionsHeld();
  const slices = new Map();
  // A page that predates parts saved whole files.
  for (const { cacheName, listing } of versions) {
    for (const [name, { parts = [] }] of Object.entries(listing?.files ?? {})) {
      const whole = parts.length && (await (await caches.match(name, { cacheName }))?.blob());
      let at = 0;
      if (whole) for (const part of parts) slices.set(part.name, whole.slice(at, (at += part.size)));
    }
  }
  return async (piece) => {
    for (const cacheName of piece.isPart ? [PARTS] : versions.map((version) => version.cacheName)) {
      const response = await caches.match(piece.name, { cacheName });
      if (isCopyOf(response, piece)) return response;
    }
    return slices.has(piece.name) ? marked(slices.get(piece.name), piece) : undefined;
  };
}

/** Frees the room of downloads that were never finished, but for what `wanted` can use. */
export async function dropUnfinished(wanted) {
  const finished = (await versionsHeld()).map(({ listing }) => listing).filter(Boolean);
  const needed = new Set([wanted, ...finished].flatMap(piecesOf).map(({ name }) => SCOPE + name));
  const parts = await openParts();
  for (const request of await parts.keys()) if (!needed.has(request.url)) await parts.delete(request);
}

/** A version's cache has its listing only once it is whole. */
async function versionsHeld() {
  const names = (await caches.keys()).filter((name) => name.startsWith(FAMILY));
  const listingIn = async (cacheName) => (await caches.match(LISTING, { cacheName }))?.json();
  return Promise.all(names.map(async (cacheName) => ({ cacheName, listing: await listingIn(cacheName) })));
}
