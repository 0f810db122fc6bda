// Whether a site is new, and its heads if the model has descriptions: `_common_shift` and `_with_both` in
// tasks/classification/domain_shift.py.
// The phone has no unlabelled photos, so the guesses are at the labelled ones.
import { CALIBRATION, DOMAIN_SHIFT as SHIFT } from "./learning-constants.js";
import { addTo, combined, dot, largest, mean, range, sum } from "./personal-algebra.js";
import { applied, chooseSettings, predictHeldOut, quantile, withShortlist } from "./personal-calibration.js";
import { distancesOf, evidenceOf, learnt, logitsOf, softmax, standardised } from "./personal-head.js";
import { blended, updated } from "./personal-lda.js";

/** The mean Mahalanobis cosine between the residuals of two photos of different classes, or 0 without a pair. */
export function commonShift(site, shared) {
  const photos = site.photos.filter(({ label }) => shared.counts[label] > 0);
  const labels = [...new Set(photos.map(({ label }) => label))];
  if (labels.length < 2) return 0;
  const classes = labels.map((at) => {
    const own = photos.filter(({ label }) => label === at);
    const residuals = own.map(({ features }) => addTo(features.slice(), -1, shared.means[at]));
    const solved = site.solve(shared, residuals, SHIFT.OWN_SHRINKAGE);
    const unit = residuals.map((row, photo) => Math.max(dot(row, solved[photo]), 1e-12) ** -0.5);
    return { count: own.length, residual: combined(unit, residuals), solved: combined(unit, solved) };
  });
  const pairs = classes.flatMap((one, at) => classes.slice(0, at).map((other) => [one, other]));
  const cosines = sum(pairs.map(([one, other]) => dot(one.residual, other.solved)));
  return cosines / sum(pairs.map(([one, other]) => one.count * other.count));
}

/** A `{head, heldOut}` for the first head and for the self-trained one, unless the labels are too few to choose. */
export function withGuesses(site, shared, settings) {
  const { photos } = site;
  const fitted = new Map([null, ...site.folds].map((fold) => [fold, fit(site, shared, settings.prior, fold)]));
  const foldsOf = range(site.classes).map(() => new Set());
  for (const { label, fold } of photos) foldsOf[label].add(fold);
  const checked = photos.filter(({ label }) => foldsOf[label].size > 1);
  const canCheck = checked.length >= SHIFT.FEWEST_TO_CHECK;
  return (canCheck ? [0, 1] : [1]).map((option) => {
    let head = withModestConfidence(site, fitted.get(null)[option], settings);
    const byFold = (make) => new Map(site.folds.map((fold) => [fold, make(fitted.get(fold)[option])]));
    const chosen = canCheck && chooseSettings(checked, byFold((each) => [each]), [SHIFT.OWN_SHRINKAGE], head.prior);
    if (chosen) head = applied({ ...chosen, reach: head.reach }, head);
    const heldOut = predictHeldOut(site, byFold((each) => applied(head, each)));
    return { head: withShortlist(head, site, heldOut), heldOut };
  });
}

function fit(site, shared, prior, without) {
  const labelled = site.gaussians(without);
  if (!labelled.counts.some(Boolean)) return range(2).map(() => site.head(shared, 1));
  const [first, classes] = fromLabels(site, shared, labelled, without);
  const has = labelled.counts.map(Boolean);
  const evidence = evidenceOf(prior, site.rows);
  const odds = has.map((is) => Math.log(is ? 1 : SHIFT.UNLABELLED_ODDS));
  const guesses = logitsOf(first, site.rows).map((logits, photo) =>
    softmax(standardised(logits).map((value, at) => evidence[photo][at] + SHIFT.GUESS_SHARPNESS * value + odds[at])),
  );
  const guessed = site.gaussians(without, SHIFT.LABEL_WORTH, guesses, 1);
  const means = has.map((is, at) => (is ? guessed : classes).means[at]);
  const head = site.head({ counts: classes.counts, means, covariance: guessed.covariance }, SHIFT.SELF_TRAINED_SHRINKAGE);
  return [first, ensemble(site, head, first, SHIFT.FIRST_VOTE)];
}

/** The site's own classes, and a vote for the moved shared ones that wanes as labels are added. */
function fromLabels(site, shared, labelled, without) {
  if (!shared.counts.some(Boolean)) return [site.head(labelled, 1), labelled];
  const both = range(site.classes).filter((at) => labelled.counts[at] && shared.counts[at]);
  const gaps = both.map((at) => addTo(labelled.means[at].slice(), -1, shared.means[at]));
  const shift = combined(both.map(() => 1 / both.length), gaps, site.middle.length);
  const means = shared.means.map((row, at) => (shared.counts[at] ? addTo(row.slice(), 1, shift) : labelled.means[at]));
  const moved = { ...shared, means };
  const counts = shared.counts.map((count, at) => count + labelled.counts[at]);
  const each = mean(counts.filter(Boolean));
  const theirs = site.head({ ...moved, counts: counts.map((count) => count && each) }, SHIFT.SHARED_SHRINKAGE);
  const seen = labelled.counts.filter(Boolean);
  const voted = (classes) => ensemble(site, site.head(classes, SHIFT.OWN_SHRINKAGE), theirs, mean(seen) ** -0.5);

  const before = updated(moved, labelled, SHIFT.SHARED_COVARIANCE);
  const first = voted(before);
  const sharpness = SHIFT.GUESS_SHARPNESS / spread(site, first);
  const guesses = logitsOf(first, site.rows).map((logits) => softmax(logits.map((value) => sharpness * value)));
  const guessWorth = Math.min(1, (SHIFT.GUESSES_A_CLASS * seen.length) / site.rows.length);
  const guessed = site.gaussians(without, 1, guesses, guessWorth);
  const classes = { ...before, covariance: blended([0.5, before.covariance], [0.5, guessed.covariance]) };
  return [voted(classes), classes];
}

function ensemble(site, head, other, vote) {
  const [one, two] = [SHIFT.SPREAD / spread(site, head), (vote * SHIFT.SPREAD) / spread(site, other)];
  return {
    ...head,
    weights: head.weights.map((row, at) => combined([one, two], [row, other.weights[at]])),
    bias: head.bias.map((value, at) => one * value + two * other.bias[at]),
  };
}

/** The mean over classes of how much a centred logit varies among the photos. */
function spread(site, head) {
  const centred = logitsOf(head, site.rows).map((logits) => aboutMean(logits.filter(Number.isFinite)));
  const deviation = (at) => Math.sqrt(mean(aboutMean(centred.map((row) => row[at])).map((value) => value ** 2)));
  return Math.max(mean(range(centred[0].length).map(deviation)), 1e-3);
}

function aboutMean(values) {
  const middle = mean(values);
  return values.map((value) => value - middle);
}

/** Photos like the site's become familiar, at a modest confidence. */
function withModestConfidence(site, head, settings) {
  const { FAMILIAR_SHARE, TEMPERATURES } = CALIBRATION;
  const logits = logitsOf(head, site.rows);
  const most = Math.max(SHIFT.UNCHECKED_CONFIDENCE, 1 / sum(learnt(head)) + 0.2);
  const confidence = (row, temperature) => largest(softmax(row.map((value) => value / temperature)));
  const isModest = (temperature) => mean(logits.map((row) => confidence(row, temperature))) <= most;
  const temperature = TEMPERATURES.find(isModest) ?? TEMPERATURES[TEMPERATURES.length - 1];
  // Each photo stands twice, as labelled and as guessed at.
  const distances = distancesOf(head, site.rows);
  const reach = Math.max(settings.reach, quantile([...distances, ...distances], FAMILIAR_SHARE));
  return applied({ ...settings, temperature, reach }, head);
}
