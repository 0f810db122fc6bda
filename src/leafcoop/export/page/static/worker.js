// Runs model.onnx on one photo, as export/contract.py describes.
import { measure } from "./hints.js";
import * as ort from "./ort.js";
import { readPhoto } from "./photo.js";
import { squash } from "./resize.js";
import { decodedSide, read } from "./task.js";

let contract, session;

async function load(settings) {
  contract = settings.contract;
  ort.env.wasm.wasmPaths = { wasm: new URL("ort.wasm", import.meta.url).href };
  // With another export's model, the answers would carry the wrong names.
  const response = await fetch("model.onnx", { integrity: settings.model, cache: "no-cache" }).catch(() => {
    throw new Error("model.onnx is missing, or is not the one that this page was made for");
  });
  session = await ort.InferenceSession.create(new Uint8Array(await response.arrayBuffer()));
}

async function examine(file) {
  const { side } = contract;
  const picture = await readPhoto(file, decodedSide(contract));
  const pixels = new ort.Tensor("uint8", squash(picture, side).data, [1, side, side, 3]);
  const outputs = await session.run({ pixels });
  return { strange: outputs.strangeness.data[0] > 1, ...measure(picture, contract.hints), ...read(outputs, picture) };
}

self.onmessage = async ({ data }) => {
  try {
    self.postMessage({ found: await (data.file ? examine(data.file) : load(data.settings)) });
  } catch (error) {
    self.postMessage({ fault: error.message ?? String(error) });
  }
};
