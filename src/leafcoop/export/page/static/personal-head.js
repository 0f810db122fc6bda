// From features to a diagnosis, as in tasks/classification/head.py and model/prior.py.
//
// A head is plain data: {weights, bias, centres, temperature, reach, shortlist, hidden, prior}. Its bias is
// -Infinity for a class that no photo had. A prior is {vectors, counts, limit, limitBias, scale, weight}, with
// the `constants` of prior.py, so that a stored head needs no other file.
import { dot, largest, least, products, sum } from "./personal-algebra.js";

export const learnt = (head) => Array.from(head.bias, Number.isFinite);
export const hasLearnt = (head) => head.bias.some(Number.isFinite);

/** Of what the photos taught, without the prior or the temperature. */
export function logitsOf(head, rows) {
  const affine = ({ weights, bias }) => products(rows, weights).map((row) => row.map((value, at) => value + bias[at]));
  const logits = affine(head);
  if (!head.hidden) return logits;
  const units = affine(head.hidden).map((row) => row.map((value) => Math.max(value, 0)));
  return products(units, head.hidden.output).map((row, photo) => row.map((value, at) => value + logits[photo][at]));
}

/** Squared, to the nearest centre. */
export function distancesOf(head, rows) {
  const centres = hasLearnt(head) ? head.centres.filter((_, at) => Number.isFinite(head.bias[at])) : head.centres;
  const lengths = centres.map((centre) => dot(centre, centre));
  return products(rows, centres).map(
    (row, photo) => dot(rows[photo], rows[photo]) + least(row.map((value, at) => lengths[at] - 2 * value)),
  );
}

/** `{shares, strange}` for each row of features. */
export function predict(head, rows) {
  const { prior, reach } = head;
  if (!prior && !hasLearnt(head)) return rows.map(() => ({ shares: new Float64Array(head.bias.length), strange: true }));
  const [distances, evidence] = [distancesOf(head, rows), prior && evidenceOf(prior, rows)];
  return logitsOf(head, rows).map((raw, at) => {
    const logits = raw.map((value) => value / head.temperature);
    const shares = prior
      ? withPrior(prior, logits, evidence[at], farness(prior, rows[at], distances[at], reach))
      : softmax(logits);
    return { shares, strange: distances[at] > reach };
  });
}

export function softmax(logits) {
  const most = largest(logits);
  const shares = logits.map((value) => Math.exp(value - most));
  const total = sum(shares);
  return shares.map((share) => share / total);
}

/** To a mean of 0 and a deviation of 1 over the classes that the head has; else 0. */
export function standardised(logits) {
  const finite = logits.filter(Number.isFinite);
  const count = Math.max(finite.length, 1);
  const middle = sum(finite) / count;
  const centred = logits.map((value) => (Number.isFinite(value) ? value - middle : 0));
  const deviation = Math.sqrt(dot(centred, centred) / count + 1e-12);
  return centred.map((value) => value / deviation);
}

/** What the descriptions say of each row of features. */
export const evidenceOf = (prior, rows) =>
  products(rows, prior.vectors).map((cosines) => logRatios(cosines.map((cosine) => prior.scale * cosine)));

/** The head's weight for each class. */
export const trustOf = ({ counts, constants }, logits) =>
  logits.map((value, at) => Number.isFinite(value) * (counts[at] / (counts[at] + constants.QUARTER_TRUST)) ** 2);

/** The logarithm of each probability over that of a guess. A class that the head lacks gets 0. */
export function logRatios(logits) {
  const most = largest(logits);
  const shift = most + Math.log(sum(logits.map((value) => Math.exp(value - most))) / logits.length);
  return logits.map((value) => (Number.isFinite(value) ? value - shift : 0));
}

/** The logits for a photo like the members'. `taught` and `evidence` are `logRatios`. */
export const pooled = (trust, taught, evidence, weight) =>
  taught.map((value, at) => trust[at] * value + (1 - trust[at] * (1 - weight)) * evidence[at]);

function withPrior(prior, logits, evidence, far) {
  const trust = trustOf(prior, logits);
  const vote = prior.constants.VOTE * Math.log(Math.max(logits.filter(Number.isFinite).length, 1));
  const elsewhere = softmax(standardised(logits).map((value, at) => evidence[at] + vote * trust[at] * value));
  const near = softmax(pooled(trust, logRatios(logits), evidence, prior.weight));
  return near.map((share, at) => (1 - far) * share + far * elsewhere[at]);
}

function farness({ limit, limitBias, constants }, features, distance, reach) {
  const logarithm = (squared) => Math.log(Math.min(Math.max(squared, constants.LEAST_DISTANCE), 4));
  const most = Math.min(dot(features, limit) + limitBias, logarithm(reach));
  return Math.min(Math.max((logarithm(distance) - most) / constants.RAMP, 0), 1);
}
