// Linear discriminant analysis, as in tasks/classification/lda.py and `updated` in personal.py.
//
// Gaussians are {counts, means, covariance}. A covariance is never written out. In the basis where the shared
// one is diagonal, it is {shared, folds, removed}: that one times `shared`, plus the second moments of each
// fold's photos times `folds`[fold], less `weight` rowᵀ row for each of `removed`. So a head of a few photos
// takes a few small products, and one of many takes one Cholesky factor.
import { EXAMPLES, LDA, PERSONAL } from "./learning-constants.js";
import {
  addTo, cholesky, combined, diagonalPlus, dot, downdated, gram, range, scaled, sum, transposed,
} from "./personal-algebra.js";

/** With more photos than this for each feature, factoring the whole covariance is the quicker way. */
const MOST_LOW_RANK = 0.55;
const FOLDS = range(EXAMPLES.FOLDS);
export const SHARED_COVARIANCE = { shared: 1, folds: FOLDS.map(() => 0), removed: [] };

/** The phone's photos, each `{features, label, fold}`, beside the shared covariance's eigenvalues. */
export class Site {
  constructor(photos, classes, variances) {
    Object.assign(this, { photos, classes, variances, rows: photos.map(({ features }) => features) });
    this.folds = FOLDS.filter((fold) => photos.some((photo) => photo.fold === fold));
    // A scatter is the same about any point, and about this one its two parts cancel least.
    this.middle = combined(photos.map(() => 1 / photos.length), this.rows, variances.length);
    const centred = (fold) => this.rowsOf(fold).map((row) => addTo(row.slice(), -1, this.middle));
    this.centred = FOLDS.map(centred);
    this.energies = this.centred.map((rows) => sum(rows.map((row) => dot(row, row))));
  }

  rowsOf(fold) {
    return this.photos.filter((photo) => photo.fold === fold).map(({ features }) => features);
  }

  /**
   * Of the photos outside the fold `without`, each of which counts `worth` for its label.
   * With `guesses`, every photo also counts `guessWorth` in all, shared among the classes by its row of them.
   */
  gaussians(without, worth = 1, guesses = null, guessWorth = 0) {
    const [counts, means, removed] = [[], [], []];
    for (const label of range(this.classes)) {
      const isOwn = (photo) => photo.label === label && photo.fold !== without;
      const factors = this.photos.map((photo, at) => worth * isOwn(photo) + guessWorth * (guesses?.[at][label] ?? 0));
      const [count, used] = [sum(factors), (_, at) => factors[at] > 0];
      const total = combined(factors.filter(used), this.rows.filter(used), this.middle.length);
      counts.push(count);
      means.push(scaled(1 / Math.max(count, 1e-12), total));
      if (count > 1e-12) removed.push({ weight: count, row: addTo(means[label].slice(), -1, this.middle) });
    }
    const scatter = { shared: 0, folds: FOLDS.map((fold) => worth * (fold !== without) + guessWorth), removed };
    return { counts, means, covariance: blended([1 / Math.max(sum(counts), 1), scatter]) };
  }

  /** With the covariance shrunk towards its mean variance. */
  head(gaussians, shrinkage) {
    const { counts, means } = gaussians;
    const [count, width] = [sum(counts), this.middle.length];
    const weights = means.map(() => new Float64Array(width));
    const bias = new Float64Array(counts.length).fill(-Infinity);
    const known = range(counts.length).filter((label) => counts[label] > 0);
    if (known.length) {
      const middle = combined(counts.map((each) => each / count), means);
      const offsets = known.map((label) => addTo(means[label].slice(), -1, middle));
      this.solve(gaussians, offsets, shrinkage).forEach((row, at) => {
        const label = known[at];
        weights[label] = row;
        bias[label] = Math.log(counts[label] / count) - (dot(row, means[label]) + dot(row, middle)) / 2;
      });
    }
    return { weights, bias, centres: means, temperature: 1, reach: 4, shortlist: null, hidden: null, prior: null };
  }

  /** Each of `rows` times the inverse of the shrunk covariance. */
  solve({ counts, means, covariance }, rows, shrinkage) {
    const count = sum(counts);
    const middle = combined(counts.map((each) => each / count), means);
    const offsets = means.map((row) => addTo(row.slice(), -1, middle));
    const between = sum(offsets.map((row, label) => (counts[label] / count) * dot(row, row)));
    const variance = Math.max((count * this.#trace(covariance) + between) / (count + 1), 1e-4) / middle.length;
    return this.#solver(blended([1 - shrinkage, covariance]), shrinkage * variance)(rows);
  }

  #trace({ shared, folds, removed }) {
    const less = sum(removed.map(({ weight, row }) => weight * dot(row, row)));
    return shared * sum(this.variances) + dot(folds, this.energies) - less;
  }

  #solver({ shared, folds, removed }, ridge) {
    const diagonal = this.variances.map((variance) => shared * variance + ridge);
    const used = FOLDS.filter((fold) => folds[fold] > 0);
    const rows = used.flatMap((fold) => this.centred[fold]);
    const solve =
      rows.length > MOST_LOW_RANK * diagonal.length
        ? cholesky(this.#written(diagonal, folds))
        : diagonalPlus(diagonal, used.flatMap((fold) => this.centred[fold].map(() => folds[fold])), rows);
    return downdated(solve, removed.map(({ weight, row }) => scaled(Math.sqrt(weight), row)));
  }

  #written(diagonal, folds) {
    this.moments ??= this.centred.map((rows) => gram(transposed(rows, diagonal.length)));
    return range(diagonal.length).map((at) => {
      const row = combined(folds, this.moments.map((lower) => lower[at]));
      row[at] += diagonal[at];
      return row;
    });
  }
}

/** The sum of covariances, each given as [factor, covariance]. */
export function blended(...parts) {
  return {
    shared: sum(parts.map(([factor, { shared }]) => factor * shared)),
    folds: FOLDS.map((fold) => sum(parts.map(([factor, { folds }]) => factor * folds[fold]))),
    removed: parts.flatMap(([factor, { removed }]) =>
      factor ? removed.map(({ weight, row }) => ({ weight: factor * weight, row })) : [],
    ),
  };
}

/** The shared classes as a prior that the phone's update. In photos, `worth` is their covariance's and `meanWorth` a mean's. */
export function updated(shared, own, worth, meanWorth = PERSONAL.SHARED_MEAN) {
  if (!shared.counts.some(Boolean)) return own;
  const means = own.counts.map((seen, label) => {
    const prior = Math.min(shared.counts[label], meanWorth);
    const total = Math.max(prior + seen, 1e-9);
    return combined([prior / total, seen / total], [shared.means[label], own.means[label]]);
  });
  const count = sum(own.counts);
  const everyone = Math.max(sum(shared.counts), LDA.LEAST_COUNT);
  const divisor = worth + Math.max(count - own.counts.filter(Boolean).length, 0);
  return {
    counts: own.counts.map((seen, label) => seen + (PERSONAL.SHARED_FREQUENCIES * shared.counts[label]) / everyone),
    means,
    covariance: blended([worth / divisor, shared.covariance], [count / divisor, own.covariance]),
  };
}
