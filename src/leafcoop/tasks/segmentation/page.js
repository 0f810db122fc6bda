// The phone page's task.js for a segmenter. classification/page.js describes the exports.
import { onEdge, paint } from "./overlay.js";
import { enlarge, plane } from "./resize.js";
import { percent, word } from "./words.js";

const LONGEST = 640;

/** Python decodes at full size, and then averages blocks down to about three times the side. */
export const decodedSide = (contract) => 3 * contract.side;

/** `shares` are areas. `certainty` is each class's mean probability over the pixels that it won. */
export function read({ logits }, picture) {
  const [, count, rows, columns] = logits.dims;
  const scale = Math.min(1, LONGEST / Math.max(picture.width, picture.height));
  const [width, height] = [picture.width, picture.height].map((side) => Math.max(Math.round(side * scale), 1));
  const grids = { width: columns, height: rows, data: logits.data };
  const planes = Array.from({ length: count }, (_, index) => enlarge(plane(grids, index), width, height));
  const data = new Uint16Array(width * height);
  const won = new Array(count).fill(0);
  const sums = new Array(count).fill(0);
  for (let at = 0; at < data.length; at++) {
    let best = 0, odds = 0;
    for (let index = 1; index < count; index++) if (planes[index][at] > planes[best][at]) best = index;
    for (let index = 0; index < count; index++) odds += Math.exp(planes[index][at] - planes[best][at]);
    data[at] = best;
    won[best]++;
    sums[best] += 1 / odds;
  }
  return {
    mask: { width, height, data },
    shares: won.map((pixels) => pixels / data.length),
    certainty: sums.map((sum, index) => sum / (won[index] || 1)),
  };
}

export function decide({ masks: { background, leaf, stress, least_severity: least = 0 } }, { shares, order, used }) {
  const areaOf = (classes, of) => classes.reduce((sum, at) => sum + of[at], 0);
  const stressedShare = (of) => areaOf(stress, of) / (leaf.length ? areaOf([...leaf, ...stress], of) : 1);
  const isStressed = used.some((photo) => stressedShare(photo.shares) > least);
  const present = order.filter((at) => shares[at] > 0 && stress.includes(at) === isStressed);
  const label = present.find((at) => at !== background) ?? background;
  const severity = stress.length && leaf.length && areaOf([...leaf, ...stress], shares) ? stressedShare(shares) : null;
  const certain = used.reduce((sum, photo) => sum + photo.certainty[label] * photo.shares[label], 0);
  const healthy = leaf.includes(label) && stress.length > 0;
  return { label, confidence: certain / used.length / shares[label], severity, healthy, doubt: null };
}

export function detail({ label, severity, shares, healthy }) {
  if (healthy && severity) return word("too_little", { share: area(severity) });
  return severity === null ? word("covers", { share: area(shares[label]) }) : word("severity", { share: area(severity) });
}

export function caption(name, { severity, healthy }) {
  if (healthy) return word("healthy");
  return severity ? word("photo_severity", { name, share: area(severity) }) : name;
}

export const marksName = () => word("show_outlines");

export function ranking({ masks }, { order, shares }) {
  const shown = order.filter((at) => shares[at] > 0 && at !== masks.background);
  const rows = shown.map((at) => ({ at, figure: area(shares[at]), colour: masks.colours[at] }));
  return { title: word("areas"), rows };
}

/** Each class has a solid edge and a thin fill. Sound leaf has only the edge. */
export function draw(canvas, { mask: { width, height, data } }, { masks: { colours, background, leaf } }) {
  const thickness = Math.ceil(Math.max(width, height) / 250);
  paint(canvas, width, height, (at) => {
    if (data[at] === background) return [0, 0, 0, 0];
    const edge = onEdge((place) => data[place], at, width, height, thickness);
    return [...colours[data[at]], edge ? 255 : leaf.includes(data[at]) ? 0 : 90];
  });
}

function area(share) {
  if (share > 0 && share < 0.0005) return word("less_than", { share: percent(0.001, 1) });
  return percent(share, share > 0 && share < 0.0995 ? 1 : 0);
}
