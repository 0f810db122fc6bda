// Runs model.onnx on one photo, as export/contract.py describes.
import { measure } from "./hints.js";
import { isCutShort } from "./jpeg.js";
import { reserveLessIfRefused } from "./memory.js";
import * as ort from "./ort.js";
import { readPhoto } from "./photo.js";
import { squash } from "./resize.js";
import { decodedSide, read } from "./task.js";
import { Fault } from "./words.js";

let contract, session;

async function load({ settings, model, engine, threads }) {
  contract = settings.contract;
  reserveLessIfRefused();
  Object.assign(ort.env.wasm, { wasmBinary: await engine.arrayBuffer(), numThreads: threads });
  // export/layout.py says how these last bytes add an output.
  const bytes = await new Blob([model, new Uint8Array(settings.features_output)]).arrayBuffer();
  session = await ort.InferenceSession.create(new Uint8Array(bytes));
}

async function examine(file) {
  const { side } = contract;
  const picture = await readPhoto(file, decodedSide(contract));
  if (await isCutShort(file)) throw new Fault("photo_unreadable");
  const pixels = new ort.Tensor("uint8", squash(picture, side).data, [1, side, side, 3]);
  const outputs = await session.run({ pixels });
  return {
    strange: outputs.strangeness.data[0] > 1,
    ...(outputs.features && { features: outputs.features.data }),
    ...measure(picture, contract.hints),
    ...read(outputs, picture),
  };
}

self.onmessage = async ({ data }) => {
  try {
    self.postMessage({ found: await (data.file ? examine(data.file) : load(data.load)) });
  } catch (error) {
    self.postMessage({ fault: { key: error.key, values: error.values, message: error.message ?? String(error) } });
  }
};
