// The phone page's task.js for a classifier. Every task's has these exports.
import { onEdge, paint } from "./overlay.js";
import { enlarge, plane } from "./resize.js";
import { percent, word } from "./words.js";

const TOP = 3;
const MOST = 8;
const SIDE = 320;
const RING = 0.5;

/** The least side to decode a photo at. */
export const decodedSide = (contract) => contract.side;

/** From the graph's outputs to what is kept of a photo: its `shares` by class, and what `draw` needs. */
export function read({ probabilities, evidence }) {
  const [, , height, width] = evidence.dims;
  return { shares: [...probabilities.data], evidence: { width, height, data: evidence.data } };
}

/** From the mean `shares` of the photos that are `used`, and the classes in `order` of them, to an answer. */
export function decide(contract, { shares, order: [label, second] }) {
  const confidence = shares[label];
  const close = confidence < contract.least_confidence || confidence - (shares[second] ?? 0) < contract.least_lead;
  return { label, confidence, doubt: close ? "close" : null };
}

export const detail = ({ confidence }) => word("confidence", { share: chance(confidence) });

/** Under one of several photos. `name` is that of the answer's class. */
export const caption = (name) => name;

export const marksName = (name) => word("show_evidence", { name });

export function ranking(contract, { order, shares, doubt }) {
  // The shortlist, and enough of the next classes to make three.
  let above = 0;
  const shown = order.filter((at, rank) => {
    const listed = above <= contract.shortlist_threshold;
    above += shares[at];
    return shares[at] > 0 && (listed || rank < TOP);
  });
  const rows = shown.slice(0, MOST).map((at) => ({ at, figure: chance(shares[at]) }));
  return { title: word(doubt ? "could_be" : "most_likely"), rows };
}

/** Weak evidence is dimmed and strong evidence is ringed, so that the marks on the leaf stay in plain view. */
export function draw(canvas, { evidence }, contract, { label }) {
  const heat = enlarge(plane(evidence, label), SIDE, SIDE);
  const hot = (at) => heat[at] >= RING;
  paint(canvas, SIDE, SIDE, (at) => {
    if (onEdge(hot, at, SIDE, SIDE, 2) && hot(at)) return [255, 224, 0, 255];
    if (hot(at)) return [255, 200, 0, 110 * (heat[at] - RING)];
    return [10, 10, 40, 25 + 75 * (1 - heat[at] / RING)];
  });
}

/** Never 100% or 0%: no model is that sure. */
function chance(share) {
  return share < 0.005 ? word("less_than", { share: percent(0.01) }) : percent(Math.min(share, 0.99));
}
