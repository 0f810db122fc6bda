// Reads learning.bin, which page/learning.py writes. All its vectors are in the shared covariance's eigenbasis.
import { PRIOR } from "./learning-constants.js";
import { dot, range, reflected, scaled } from "./personal-algebra.js";

const FORMAT = 1;
const ARRAYS = { F32: Float32Array, I16: Int16Array, I8: Int8Array };

export function readShared(buffer) {
  const start = 8 + new DataView(buffer).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, start - 8)));
  const about = JSON.parse(header.__metadata__.about);
  if (about.format !== FORMAT) throw new Error(`learning.bin has the format ${about.format}, not ${FORMAT}`);

  const stored = (name) => {
    const { dtype, data_offsets: [from, to] } = header[name];
    return new ARRAYS[dtype](buffer.slice(start + from, start + to));
  };
  const numbers = (name) => Float64Array.from(stored(name));
  const table = (name) => {
    const [values, [count, width]] = [numbers(name), header[name].shape];
    return range(count).map((at) => values.slice(at * width, (at + 1) * width));
  };
  const vectors = (name) => {
    const scales = numbers(`${name}.scales`);
    return table(`${name}.integers`).map((row, at) => scaled(scales[at], row));
  };

  const [variances, means] = [numbers("variances"), vectors("means")];
  const prior = about.prior && {
    ...about.prior,
    vectors: vectors("prior.vectors"),
    counts: [...numbers("prior.counts")],
    limit: vectors("prior.limit")[0],
    constants: PRIOR,
  };
  const head = {
    ...about.head,
    weights: vectors("head.weights"),
    bias: numbers("head.bias"),
    centres: "head.centres.scales" in header ? vectors("head.centres") : means,
    hidden:
      "hidden.bias" in header
        ? { weights: vectors("hidden.weights"), bias: numbers("hidden.bias"), output: table("hidden.output") }
        : null,
    prior: about.headHasPrior ? prior : null,
  };
  const reflections = normals(...["first", "high", "low"].map((part) => stored(`reflections.${part}`)), variances.length);
  const settings = { ...about.settings, prior };
  return { ...about, variances, reflections, counts: [...numbers("counts")], means, head, settings };
}

function normals(firsts, high, low, width) {
  let used = 0;
  return Array.from(firsts, (first, from) => {
    const normal = new Float64Array(width);
    normal[from] = first;
    for (let at = from + 1; at < width; at++, used++) normal[at] = 256 * high[used] + low[used];
    return { from, normal: scaled(dot(normal, normal) ** -0.5, normal) };
  });
}

/** The same head, for features as the encoder gives them. */
export function outOfBasis(head, reflections) {
  const [{ hidden, prior }, backwards] = [head, [...reflections].reverse()];
  const back = (rows) => reflected(rows, backwards);
  return {
    ...head,
    weights: back(head.weights),
    centres: back(head.centres),
    hidden: hidden && { ...hidden, weights: back(hidden.weights) },
    prior: prior && { ...prior, vectors: back(prior.vectors), limit: back([prior.limit])[0] },
  };
}
