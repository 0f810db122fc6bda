// Cross-validation on the phone's photos, as in tasks/classification/calibration.py and model/shortlist.py.
// Settings are {shrinkage, temperature, reach, prior}, and `heads` is a Map from a fold to what never saw it.
import { CALIBRATION, PRIOR, SHORTLIST } from "./learning-constants.js";
import { least, sum } from "./personal-algebra.js";
import { distancesOf, evidenceOf, logRatios, logitsOf, pooled, predict, trustOf } from "./personal-head.js";

const { DISTANCES, FAMILIAR_SHARE, TEMPERATURES } = CALIBRATION;

export const applied = ({ temperature, reach, prior }, head) => ({ ...head, temperature, reach, prior });

/**
 * The shrinkage, temperature and prior's weight with the least Brier score. Each of `heads` is an array with a
 * head for each of `shrinkages`. Null where no photo's class is known without its fold.
 */
export function chooseSettings(photos, heads, shrinkages, prior) {
  const weights = prior ? PRIOR.WEIGHTS : [null];
  const cells = shrinkages.length * weights.length * TEMPERATURES.length;
  const [trueShares, squaredShares] = [new Float64Array(cells), new Float64Array(cells)];
  const distances = [];
  for (const [fold, candidates] of heads) {
    const held = photos.filter((photo) => photo.fold === fold && Number.isFinite(candidates[0].bias[photo.label]));
    const rows = held.map(({ features }) => features);
    const evidence = prior && evidenceOf(prior, rows);
    distances.push(...distancesOf(candidates[0], rows));
    candidates.forEach((head, candidate) =>
      logitsOf(head, rows).forEach((logits, photo) => {
        const trust = prior && trustOf(prior, logits);
        TEMPERATURES.forEach((temperature, step) => {
          const tempered = logits.map((value) => value / temperature);
          const taught = prior && logRatios(tempered);
          weights.forEach((weight, at) => {
            const cell = (candidate * weights.length + at) * TEMPERATURES.length + step;
            const weighed = prior ? pooled(trust, taught, evidence[photo], weight) : tempered;
            const [share, squares] = brierTerms(weighed, held[photo].label);
            trueShares[cell] += share;
            squaredShares[cell] += squares;
          });
        });
      }),
    );
  }
  const count = distances.length;
  if (!count) return null;
  const trust = (count + 1) / (count + 2);
  const brier = squaredShares.map((squares, cell) => (squares - 2 * trust * trueShares[cell]) / count);
  const best = least(brier);
  const cell = brier.map((score) => score <= best + 1e-5).lastIndexOf(1); // of near ties, the most cautious
  const candidate = Math.floor(cell / TEMPERATURES.length);
  return {
    shrinkage: shrinkages[Math.floor(candidate / weights.length)],
    temperature: TEMPERATURES[cell % TEMPERATURES.length],
    reach: edgeAbove(DISTANCES, distances, Math.ceil(FAMILIAR_SHARE * count - 1e-3)),
    prior: prior && { ...prior, weight: weights[candidate % weights.length] },
  };
}

/** The probability of `label`, and the sum of all the squared probabilities. */
function brierTerms(logits, label) {
  let [most, total, squares] = [-Infinity, 0, 0];
  for (let at = 0; at < logits.length; at++) most = Math.max(most, logits[at]);
  for (let at = 0; at < logits.length; at++) {
    const odds = Math.exp(logits[at] - most);
    total += odds;
    squares += odds * odds;
  }
  return [Math.exp(logits[label] - most) / total, squares / total ** 2];
}

/** Each photo's shares, by the head that never saw its fold. */
export function predictHeldOut(site, heads) {
  const found = new Map([...heads].map(([fold, head]) => [fold, predict(head, site.rowsOf(fold)).reverse()]));
  return site.photos.map(({ fold }) => found.get(fold).pop().shares);
}

export const brierScores = ({ photos }, heldOut) =>
  heldOut.map((shares, photo) => sum(shares.map((share, at) => (share - (at === photos[photo].label)) ** 2)));

/** With the shortlist's threshold calibrated on the held-out photos, unless they are too few. */
export function withShortlist(head, { photos }, heldOut) {
  const scores = photos.flatMap(({ label }, photo) => {
    const [shares, own] = [heldOut[photo], heldOut[photo][label]];
    return own > 0 ? [sum(shares.filter((share, at) => share > own || (share === own && at < label)))] : [];
  });
  const needed = Math.ceil(SHORTLIST.COVERAGE * (scores.length + 1) - 1e-3);
  return needed > scores.length ? head : { ...head, shortlist: edgeAbove(SHORTLIST.THRESHOLDS, scores, needed) };
}

/** The upper edge of the bin that holds the `rank`-th least value, counting from 1. */
function edgeAbove(edges, values, rank) {
  const value = Float64Array.from(values).sort()[rank - 1];
  return edges.find((edge) => edge >= value) ?? edges[edges.length - 1];
}

/** Interpolated, as NumPy's is. */
export function quantile(values, share) {
  const [sorted, place] = [Float64Array.from(values).sort(), share * (values.length - 1)];
  const [below, above] = [sorted[Math.floor(place)], sorted[Math.ceil(place)]];
  return below + (place % 1) * (above - below);
}
