// The rule of `leafcoop adapt`, for labelled photos alone. In tasks/classification it is `fitting` in
// site_head.py, `adapt_head` in domain_shift.py, `personal` and `unshifted` in personal.py, and
// `own_or_shared` in choice.py.
import { CALIBRATION, CHOICE, DOMAIN_SHIFT as SHIFT, PERSONAL } from "./learning-constants.js";
import { argmax, combined, least, mean, range, sum } from "./personal-algebra.js";
import { applied, brierScores, chooseSettings, predictHeldOut, quantile, withShortlist } from "./personal-calibration.js";
import { distancesOf, evidenceOf, hasLearnt, predict, softmax } from "./personal-head.js";
import { SHARED_COVARIANCE, Site, updated } from "./personal-lda.js";
import { commonShift, withGuesses } from "./personal-shift.js";

/**
 * `{head, isOwn}`, for photos `{features, label, fold}`. Labels beyond the model's are new classes.
 * `isOwn` is whether `adapt` would advise the personal model.
 */
export function adaptHead(model, photos, classes) {
  const start = model.head;
  if (!photos.length) return { head: start, isOwn: false };
  const site = new Site(photos, classes, model.variances);
  const shared = {
    counts: range(classes).map((at) => model.counts[at] ?? 0),
    means: range(classes).map((at) => model.means[at] ?? new Float64Array(model.variances.length)),
    covariance: SHARED_COVARIANCE,
  };
  const settings = { ...model.settings, prior: model.settings.prior && extended(model.settings.prior, site) };
  const answers = predict(start, site.rows);
  const wrong = mean(answers.map(({ shares }, at) => argmax(shares) !== photos[at].label));
  const isPlenty = photos.length >= SHIFT.PLENTY_A_CLASS * new Set(photos.map(({ label }) => label)).size;
  const canValidate = isPlenty && wrong < SHIFT.KEPT_FOR_MISTAKES;
  const mayBeNew = canValidate || !hasLearnt(start) || commonShift(site, shared) > SHIFT.SHIFTED;
  const isMistaken = mayBeNew && wrong >= SHIFT.MISTAKEN;
  const isNew = isMistaken || !hasLearnt(start) || mean(answers.map(({ strange }) => strange)) > SHIFT.UNFAMILIAR[0];

  const here = atOneFarm(settings, shared, site);
  const canGuess = mayBeNew && settings.prior && photos.length >= SHIFT.FEWEST_UNLABELLED;
  const options = canGuess && isNew ? withGuesses(site, shared, here) : [];
  if (isPlenty || !options.length) {
    const shrinkage = isMistaken ? Math.max(settings.shrinkage, SHIFT.OWN_SHRINKAGE) : settings.shrinkage;
    options.push((mayBeNew ? tuned : unshifted)(site, shared, { ...here, shrinkage }));
  }
  const scores = options.map(({ heldOut }) => sum(brierScores(site, heldOut)));
  const own = options[scores.indexOf(least(scores))];

  const isUnlike = () => quantile(distancesOf(start, site.rows), 0.5) > CHOICE.UNLIKE * start.reach;
  if (!hasLearnt(start) || wrong >= CHOICE.MISTAKEN || isUnlike()) return { head: own.head, isOwn: true };
  const hasNew = photos.some(({ label }) => !shared.counts[label]);
  const theirs = sharedOption(model, site, shared, settings, hasNew);
  return leads(site, own, theirs) ? { head: own.head, isOwn: true } : { head: theirs.head, isOwn: hasNew };
}

/** A new class has no description, so it borrows from those that its photos are most like. */
function extended(prior, { photos, classes }) {
  const borrowed = range(classes).slice(prior.vectors.length).map((at) => {
    const rows = photos.filter(({ label }) => label === at).map(({ features }) => features);
    return combined(combined(rows.map(() => 1 / rows.length), evidenceOf(prior, rows).map(softmax)), prior.vectors);
  });
  return { ...prior, vectors: [...prior.vectors, ...borrowed], counts: [...prior.counts, ...borrowed.map(() => 0)] };
}

/** The head is not taken to other sites, so the descriptions take over only for unfamiliar photos. */
function atOneFarm(settings, shared, { photos }) {
  const { prior } = settings;
  if (!prior) return settings;
  const counts = shared.counts.map((count, at) => Math.max(count, photos.filter(({ label }) => label === at).length));
  return { ...settings, prior: { ...prior, counts, weight: 1, limit: prior.limit.map(() => 0), limitBias: Math.log(4) } };
}

/** The shared classes updated by the photos, with settings by cross-validation where there are enough. */
function tuned(site, shared, fallback) {
  const fit = (fold) => updated(shared, site.gaussians(fold), PERSONAL.SHARED_COVARIANCE);
  const isEnough = site.photos.length >= PERSONAL.FEWEST_TO_TUNE;
  const shrinkages = isEnough ? CALIBRATION.SHRINKAGES : [fallback.shrinkage];
  const headsOf = (gaussians) => shrinkages.map((shrinkage) => site.head(gaussians, shrinkage));
  const candidates = new Map(site.folds.map((fold) => [fold, headsOf(fit(fold))]));
  const chosen = chooseSettings(site.photos, candidates, shrinkages, fallback.prior) ?? fallback;
  const settings = {
    temperature: isEnough ? chosen.temperature : Math.max(chosen.temperature, fallback.temperature),
    reach: Math.max(chosen.reach, fallback.reach),
    prior: isEnough ? chosen.prior : fallback.prior,
  };
  const at = shrinkages.indexOf(chosen.shrinkage);
  const byFold = new Map([...candidates].map(([fold, heads]) => [fold, applied(settings, heads[at])]));
  const heldOut = predictHeldOut(site, byFold);
  return { head: withShortlist(applied(settings, site.head(fit(null), chosen.shrinkage)), site, heldOut), heldOut };
}

/** As `tuned`, for photos like the members'. They may be few, or all mistakes, so they tune nothing. */
function unshifted(site, shared, settings) {
  const fit = (fold) => {
    const both = updated(shared, site.gaussians(fold), PERSONAL.SHARED_COVARIANCE, PERSONAL.UNSHIFTED_MEAN);
    return applied(settings, site.head(both, settings.shrinkage));
  };
  const heldOut = predictHeldOut(site, new Map(site.folds.map((fold) => [fold, fit(fold)])));
  return { head: withShortlist(fit(null), site, heldOut), heldOut };
}

/** The shared classes as they are, with any that only the phone has. */
function sharedOption(model, site, shared, settings, hasNew) {
  const headWithout = (fold) => {
    const own = site.gaussians(fold);
    const either = (name) => shared.counts.map((count, at) => (count ? shared : own)[name][at]);
    const head = site.head({ ...shared, counts: either("counts"), means: either("means") }, settings.shrinkage);
    return { ...applied(settings, head), shortlist: model.head.shortlist };
  };
  // A private model's sums only imitate its head.
  const whole = model.isPrivate && !hasNew ? model.head : headWithout(null);
  const heldOut = predictHeldOut(site, new Map(site.folds.map((fold) => [fold, hasNew ? headWithout(fold) : whole])));
  return { head: withShortlist(whole, site, heldOut), heldOut };
}

/** Whether `own` has the lower Brier score, by more than chance. */
function leads(site, own, theirs) {
  const ours = brierScores(site, own.heldOut);
  const gains = brierScores(site, theirs.heldOut).map((score, at) => score - ours[at]);
  const [count, gain] = [gains.length, mean(gains)];
  const variance = sum(gains.map((each) => (each - gain) ** 2)) / (count - 1);
  return count > 1 && gain > Math.max(CHOICE.LEAD * Math.sqrt(variance / count), CHOICE.LEAST_GAIN);
}
