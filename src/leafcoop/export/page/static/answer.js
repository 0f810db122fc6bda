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

/** Whether two answers seem to be of different plants. A second photo that settles a close call does not. */
export function differ(one, other) {
  if (one.doubt === "strange" || other.doubt === "strange") return one.doubt !== other.doubt;
  const allows = ({ label, doubt, order }, rival) => label === rival || (doubt === "close" && order[1] === rival);
  return !allows(one, other.label) && !allows(other, one.label);
}
