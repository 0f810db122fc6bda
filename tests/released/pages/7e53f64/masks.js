// From a segmenter's logits to a mask, and each class's area.
import { enlarge, plane } from "./resize.js";

const LONGEST = 640;

/** `shares` are areas. `certainty` is each class's mean probability over the pixels that it won. */
export function readMask(logits, picture) {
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
