// What is drawn over a photo: the heat map, or the mask. The style sheet stretches it to fit.
import { enlarge, plane } from "./resize.js";

const SIDE = 320;
const RING = 0.5;

/** Weak evidence is dimmed and strong evidence is ringed, so that the marks on the leaf stay in plain view. */
export function drawEvidence(canvas, evidence, label) {
  const heat = enlarge(plane(evidence, label), SIDE, SIDE);
  const hot = (at) => heat[at] >= RING;
  paint(canvas, SIDE, SIDE, (at) => {
    if (onEdge(hot, at, SIDE, SIDE, 2) && hot(at)) return [255, 224, 0, 255];
    if (hot(at)) return [255, 200, 0, 110 * (heat[at] - RING)];
    return [10, 10, 40, 25 + 75 * (1 - heat[at] / RING)];
  });
}

/** Each class has a solid edge and a thin fill. Sound leaf has only the edge. */
export function drawMask(canvas, { width, height, data }, { colours, background, leaf }) {
  const thickness = Math.ceil(Math.max(width, height) / 250);
  paint(canvas, width, height, (at) => {
    if (data[at] === background) return [0, 0, 0, 0];
    const edge = onEdge((place) => data[place], at, width, height, thickness);
    return [...colours[data[at]], edge ? 255 : leaf.includes(data[at]) ? 0 : 90];
  });
}

function onEdge(valueAt, at, width, height, step) {
  const [column, row, own] = [at % width, Math.floor(at / width), valueAt(at)];
  return (
    (column >= step && valueAt(at - step) !== own) ||
    (column < width - step && valueAt(at + step) !== own) ||
    (row >= step && valueAt(at - step * width) !== own) ||
    (row < height - step && valueAt(at + step * width) !== own)
  );
}

function paint(canvas, width, height, colourAt) {
  const image = new ImageData(width, height);
  for (let at = 0; at < width * height; at++) image.data.set(colourAt(at), 4 * at);
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(image, 0, 0);
}
