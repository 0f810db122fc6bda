// Fits one personal model for personal.js, off the thread that draws.
import { EXAMPLES, SHORTLIST } from "./learning-constants.js";
import { nameKey } from "./names.js";
import { adaptHead } from "./personal-adapt.js";
import { range, reflected } from "./personal-algebra.js";
import { learnt } from "./personal-head.js";
import { outOfBasis, readShared } from "./personal-shared.js";

async function fit({ contract, encoder }, given) {
  const response = await fetch("learning.bin", { cache: "no-cache" });
  if (!response.ok) throw new Error("learning.bin is missing");
  const model = readShared(await new Response(response.body.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer());
  if (JSON.stringify([model.classes, model.encoder]) !== JSON.stringify([contract.classes, encoder])) {
    throw new Error("learning.bin is not the one that this page was made for");
  }
  const ignored = new Set(model.ignored.map(nameKey));
  const photos = given.filter(({ label }) => !ignored.has(nameKey(label)));
  const isFit = (features) => features?.length === model.variances.length && features.every(Number.isFinite);
  const unfit = photos.find(({ features }) => !isFit(features));
  if (unfit) throw new Error(`${unfit.name} has no features from this model's encoder`);

  const { classes, labels } = numbered(model, photos.map(({ label }) => label));
  const rows = reflected(photos.map(({ features }) => features), model.reflections);
  const folds = await Promise.all(photos.map((photo) => foldOf(photo, model.seed)));
  const own = rows.map((features, at) => ({ features, label: labels[at], fold: folds[at] }));
  const { head, isOwn } = adaptHead(model, own, classes.length);
  const hasPhotos = learnt(head);
  return {
    classes,
    isOwn,
    shortlist_threshold: head.shortlist ?? SHORTLIST.UNCALIBRATED,
    described_only: range(classes.length).filter((at) => !hasPhotos[at]),
    head: outOfBasis(head, model.reflections),
  };
}

/** The model's classes and then the new ones, with each name's position among them. */
function numbered(model, names) {
  const classes = [...model.classes];
  const keysOf = (name, at) => [name, ...model.spellings[at]].map((each) => [nameKey(each), at]);
  const places = new Map(classes.flatMap(keysOf));
  for (const name of [...new Set(names)].sort()) {
    if (!places.has(nameKey(name))) places.set(nameKey(name), classes.push(name) - 1);
  }
  const placeOf = (name) => (classes.includes(name) ? classes.indexOf(name) : places.get(nameKey(name)));
  return { classes, labels: names.map(placeOf) };
}

/** As `assign_folds` in data/examples.py, so that `adapt` on the saved photos validates on the same folds. */
async function foldOf({ name, digest }, seed) {
  if (!digest) return [...name].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 65521, 0) % EXAMPLES.FOLDS;
  const seeded = Uint8Array.of(...new TextEncoder().encode(`${seed} `), ...new Uint8Array(digest));
  return Number(new DataView(await crypto.subtle.digest("SHA-256", seeded)).getBigUint64(0) % BigInt(EXAMPLES.FOLDS));
}

self.onmessage = async ({ data }) => {
  try {
    self.postMessage({ personal: await fit(data.settings, data.photos) });
  } catch (error) {
    self.postMessage({ fault: error.message ?? String(error) });
  }
};
