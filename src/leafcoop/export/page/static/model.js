// The page's side of worker.js, which keeps the slow work off the thread that draws.
import { finder, LISTING, piecesOfFile } from "./held.js";
import { Fault } from "./words.js";

const MOST_THREADS = 4;
const THREADS_START_SECONDS = 60;

/** Resolves, once the model is loaded, to a function that examines one photo at a time. */
export async function startModel(settings) {
  const { files } = await (await fetched(LISTING, { cache: "no-cache" })).json();
  // With another export's model, the answers would carry the wrong names.
  if (files["model.onnx"].integrity !== settings.model) throw new Fault("model_changed");
  const find = await finder().catch(() => () => undefined); // there are no caches without HTTPS
  const [model, engine] = [await readFile("model.onnx", files, find), await readFile("ort.wasm", files, find)];
  const start = (threads) => startWorker({ settings, model, engine, threads });
  const threads = self.crossOriginIsolated ? Math.min(navigator.hardwareConcurrency || 1, MOST_THREADS) : 1;
  // Some phones refuse the threads or their memory. An engine that has failed once needs a new worker.
  return threads > 1 ? start(threads).catch(() => start(1)) : start(1);
}

/** A page that could not be saved still uses the parts that it holds, and the browser's cache for the rest. */
async function readFile(name, files, find) {
  const blobs = [];
  for (const piece of piecesOfFile(name, files[name])) {
    const from = (cache) => fetched(piece.name, { integrity: piece.integrity, cache });
    const unsaved = () => (piece.isPart ? from("force-cache").catch(() => from("reload")) : from("reload"));
    blobs.push(await ((await find(piece)) ?? (await unsaved())).blob());
  }
  return new Blob(blobs);
}

async function fetched(name, config) {
  const response = await fetch(name, config).catch(async () => {
    // A wrong hash fails just as a lost connection does.
    const isThere = await fetch(name, { method: "HEAD", cache: "no-store" }).catch(() => false);
    throw isThere ? new Fault("download_changed", { name }) : new Fault("download_cut");
  });
  if (!response.ok) throw new Fault("download_missing", { name, status: response.status });
  return response;
}

async function startWorker(load) {
  const worker = new Worker("worker.js", { type: "module" });
  const ask = (message, seconds) =>
    new Promise((resolve, reject) => {
      worker.onmessage = ({ data: { found, fault } }) => {
        if (fault) reject(fault.key ? new Fault(fault.key, fault.values) : new Error(fault.message));
        else resolve(found);
      };
      worker.onerror = (event) => reject(new Error(event.message || "worker.js"));
      if (seconds) setTimeout(() => reject(new Error("timeout")), seconds * 1000);
      worker.postMessage(message);
    });
  try {
    await ask({ load }, load.threads > 1 && THREADS_START_SECONDS); // a thread that dies leaves the engine waiting
  } catch (error) {
    worker.terminate();
    throw new Fault("model_not_started", { cause: error.message });
  }
  return (file) => ask({ file });
}
