// Runs model.onnx on one photo, as field/contract.py describes.
import { measure } from "./hints.js";
import { readMask } from "./masks.js";
import * as ort from "./ort.js";
import { readPhoto } from "./photo.js";
import { squash } from "./resize.js";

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
  // For masks Python decodes at full size, and then averages blocks down to about three times the side.
  const picture = await readPhoto(file, contract.masks ? 3 * side : side);
  const pixels = new ort.Tensor("uint8", squash(picture, side).data, [1, side, side, 3]);
  const outputs = await session.run({ pixels });
  const found = { strange: outputs.strangeness.data[0] > 1, ...measure(picture, contract.hints) };
  if (contract.task === "masks") return { ...found, ...readMask(outputs.logits, picture) };
  const [, , height, width] = outputs.evidence.dims;
  return {
    ...found,
    shares: [...outputs.probabilities.data],
    evidence: { width, height, data: outputs.evidence.data },
  };
}

self.onmessage = async ({ data }) => {
  try {
    self.postMessage({ found: await (data.file ? examine(data.file) : load(data.settings)) });
  } catch (error) {
    self.postMessage({ fault: error.message ?? String(error) });
  }
};
