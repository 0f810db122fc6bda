// One answer from the photos of one plant, by the rule in export/contract.py.
import { decide } from "./task.js";

/** `label` and `order` are positions in the classes. `doubt` is "strange", "close" or null. */
export function combine(contract, photos) {
  const strange = photos.every((photo) => photo.strange);
  const used = photos.filter((photo) => strange || !photo.strange);
  const shares = contract.classes.map((_, at) => used.reduce((sum, photo) => sum + photo.shares[at], 0) / used.length);
  const order = [...shares.keys()].sort((one, other) => shares[other] - shares[one]);
  const found = decide(contract, { shares, order, used });
  return { ...found, used, shares, order, doubt: strange ? "strange" : found.doubt };
}
