// Resizing that gives the pixels the model was trained on. A canvas's scaling varies between browsers.
// A picture is `{width, height, data}`, with three bytes a pixel.

const GAP = 3; // Pillow's `reducing_gap`

/** The whole picture as a square: block averages down to about three times its side, then a bicubic filter. */
export function squash(picture, side) {
  const [across, down] = [picture.width, picture.height].map((size) => Math.floor(size / side / GAP) || 1);
  const smaller = across * down > 1 ? averageBlocks(picture, across, down) : picture;
  return filterRows(filterRows(smaller, picture.width / across, side), picture.height / down, side);
}

/** The mean of each block of pixels. The picture may have a fourth byte a pixel, which is dropped. */
export function averageBlocks({ width, height, data }, across, down) {
  const step = data.length / (width * height);
  const result = { width: Math.ceil(width / across), height: Math.ceil(height / down) };
  const bytes = (result.data = new Uint8Array(3 * result.width * result.height));
  let to = 0;
  for (let top = 0; top < height; top += down) {
    const bottom = Math.min(top + down, height);
    for (let left = 0; left < width; left += across) {
      const right = Math.min(left + across, width);
      let red = 0, green = 0, blue = 0;
      for (let row = top; row < bottom; row++) {
        for (let at = step * (row * width + left), end = step * (row * width + right); at < end; at += step) {
          red += data[at];
          green += data[at + 1];
          blue += data[at + 2];
        }
      }
      const count = (bottom - top) * (right - left);
      bytes[to++] = red / count + 0.5;
      bytes[to++] = green / count + 0.5;
      bytes[to++] = blue / count + 0.5;
    }
  }
  return result;
}

/** Resamples the first `extent` pixels of each row to `size`. The result is transposed, so two calls do both axes. */
function filterRows({ width, height, data }, extent, size) {
  const bytes = new Uint8ClampedArray(3 * size * height);
  const scale = extent / size;
  const reach = Math.max(scale, 1);
  let to = 0;
  for (let column = 0; column < size; column++) {
    const centre = (column + 0.5) * scale;
    const first = Math.max(Math.round(centre - 2 * reach), 0);
    const length = Math.min(Math.round(centre + 2 * reach), width) - first;
    const weights = Float64Array.from({ length }, (_, at) => catmullRom((first + at + 0.5 - centre) / reach));
    const total = weights.reduce((sum, weight) => sum + weight);
    for (let row = 0; row < height; row++) {
      let red = 0, green = 0, blue = 0;
      for (let tap = 0, at = 3 * (row * width + first); tap < length; tap++, at += 3) {
        red += weights[tap] * data[at];
        green += weights[tap] * data[at + 1];
        blue += weights[tap] * data[at + 2];
      }
      bytes[to++] = Math.round(red / total);
      bytes[to++] = Math.round(green / total);
      bytes[to++] = Math.round(blue / total);
    }
  }
  return { width: height, height: size, data: new Uint8Array(bytes.buffer) };
}

function catmullRom(offset) {
  const x = Math.abs(offset);
  if (x >= 2) return 0;
  return x < 1 ? 1.5 * x ** 3 - 2.5 * x ** 2 + 1 : -0.5 * x ** 3 + 2.5 * x ** 2 - 4 * x + 2;
}

/** A grid of numbers enlarged bilinearly, with its cells' values at their centres. */
export function enlarge(grid, width, height) {
  const between = (size, cells) =>
    Array.from({ length: size }, (_, at) => {
      const place = Math.min(Math.max(((at + 0.5) * cells) / size - 0.5, 0), cells - 1);
      return { before: Math.floor(place), after: Math.ceil(place), share: place % 1 };
    });
  const columns = between(width, grid.width);
  const values = new Float32Array(width * height);
  const { data } = grid;
  let to = 0;
  for (const row of between(height, grid.height)) {
    const [above, below] = [row.before * grid.width, row.after * grid.width];
    for (const { before, after, share } of columns) {
      const upper = data[above + before] * (1 - share) + data[above + after] * share;
      const lower = data[below + before] * (1 - share) + data[below + after] * share;
      values[to++] = upper * (1 - row.share) + lower * row.share;
    }
  }
  return values;
}

/** One class's grid out of a tensor of class, row and column. */
export function plane({ width, height, data }, index) {
  return { width, height, data: data.subarray(index * width * height, (index + 1) * width * height) };
}
