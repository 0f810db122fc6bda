// One answer from the photos of one plant, by the rule in field/contract.py.

/** `label` and `order` are positions in the classes. `doubt` is "strange", "close" or null. */
export function combine(contract, photos) {
  const strange = photos.every((photo) => photo.strange);
  const used = photos.filter((photo) => strange || !photo.strange);
  const shares = contract.classes.map((_, at) => sum(used.map((photo) => photo.shares[at])) / used.length);
  const order = [...shares.keys()].sort((one, other) => shares[other] - shares[one]);
  const found = contract.masks ? fromAreas(contract.masks, shares, order, used) : fromOdds(contract, shares, order);
  return { ...found, used, shares, order, doubt: strange ? "strange" : found.doubt };
}

function fromOdds(contract, shares, [label, second]) {
  const confidence = shares[label];
  const close = confidence < contract.least_confidence || confidence - (shares[second] ?? 0) < contract.least_lead;
  return { label, confidence, severity: null, doubt: close ? "close" : null };
}

function fromAreas({ background, leaf, stress }, shares, order, used) {
  const present = order.filter((at) => shares[at] > 0);
  const label = present.find((at) => stress.includes(at)) ?? present.find((at) => at !== background) ?? background;
  const [sound, stressed] = [leaf, stress].map((classes) => sum(classes.map((at) => shares[at])));
  const severity = leaf.length && stress.length && sound + stressed ? stressed / (sound + stressed) : null;
  const confidence = sum(used.map((photo) => photo.certainty[label] * photo.shares[label])) / used.length / shares[label];
  return { label, confidence, severity, doubt: null };
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
