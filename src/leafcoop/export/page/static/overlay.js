// Drawing over a photo. The style sheet stretches the canvas to fit.

export function onEdge(valueAt, at, width, height, step) {
  const [column, row, own] = [at % width, Math.floor(at / width), valueAt(at)];
  return (
    (column >= step && valueAt(at - step) !== own) ||
    (column < width - step && valueAt(at + step) !== own) ||
    (row >= step && valueAt(at - step * width) !== own) ||
    (row < height - step && valueAt(at + step * width) !== own)
  );
}

export function paint(canvas, width, height, colourAt) {
  const image = new ImageData(width, height);
  for (let at = 0; at < width * height; at++) image.data.set(colourAt(at), 4 * at);
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(image, 0, 0);
}
