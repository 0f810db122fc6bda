// The phone's personal model: what `leafcoop adapt` would make of the kept photos. See docs/phone-learning.md.
import { predict } from "./personal-head.js";

/** Of the photos' files, by name. A name stands for the content, so each file is read once. */
const digests = new Map();
let queue = Promise.resolve();

/**
 * Fits afresh from the shared model and all of `photos`, each `{name, label, features, jpeg}`. Calls finish in
 * their order. Resolves to plain data, `{classes, isOwn, shortlist_threshold, described_only, head}`:
 * `classes` are the contract's and then any new ones, and `isOwn` is false where the shared model is as good.
 */
export function fitPersonal({ contract, encoder }, photos) {
  const fitted = queue.then(async () => {
    const sent = [];
    for (const { name, label, features, jpeg } of photos) {
      sent.push({ name, label, features, digest: await digestOf(name, jpeg) });
    }
    return inWorker({ settings: { contract, encoder }, photos: sent });
  });
  queue = fitted.catch(() => {});
  return fitted;
}

/** `{shares, strange}` for one photo, with a share for each of `personal.classes`. */
export function predictPersonal(personal, features) {
  const [{ shares, strange }] = predict(personal.head, [Float64Array.from(features)]);
  return { shares: [...shares], strange };
}

/** Undefined without the file, or on a plain HTTP page, which has no WebCrypto. The name then decides the fold. */
async function digestOf(name, jpeg) {
  if (jpeg && crypto.subtle && !digests.has(name)) {
    digests.set(name, await crypto.subtle.digest("SHA-256", await jpeg.arrayBuffer()));
  }
  return digests.get(name);
}

/** A new worker each time, so that its memory is given back. */
function inWorker(message) {
  const worker = new Worker(new URL("personal-worker.js", import.meta.url), { type: "module" });
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => ("fault" in data ? reject(new Error(data.fault)) : resolve(data.personal));
    worker.onerror = (event) => reject(new Error(event.message || "its code did not start"));
    worker.postMessage(message);
  }).finally(() => worker.terminate());
}
