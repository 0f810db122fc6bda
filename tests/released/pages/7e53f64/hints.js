// Whether a photo is dark or blurred: the rule of photos/quality.py, with its constants from the contract.
import { squash } from "./resize.js";

export function measure(picture, rule) {
  const { data } = squash(picture, rule.side);
  const brightest = new Uint8Array(rule.side ** 2);
  const grey = new Uint8Array(rule.side ** 2);
  for (let at = 0; at < grey.length; at++) {
    const [red, green, blue] = data.subarray(3 * at, 3 * at + 3);
    brightest[at] = Math.max(red, green, blue);
    grey[at] = 0.299 * red + 0.587 * green + 0.114 * blue + 0.5;
  }
  const brightness = quantile(brightest.sort(), 1 - rule.bright_share);
  const [near, far] = [rule.near, rule.far].map((step) => detail(grey, rule.side, step));
  const sharpness = Math.max(near - rule.noise_levels, 0) / Math.max(far, 1);
  const dark = brightness < rule.least_brightness;
  return { brightness, sharpness, dark, blurred: !dark && sharpness < rule.least_sharpness };
}

function quantile(sorted, share) {
  const place = share * (sorted.length - 1);
  return sorted[Math.floor(place)] * (1 - (place % 1)) + sorted[Math.ceil(place)] * (place % 1);
}

function detail(grey, side, step) {
  let sum = 0;
  for (let row = step; row < side - step; row++) {
    for (let at = row * side + step; at < (row + 1) * side - step; at++) {
      sum += (grey[at - step] + grey[at + step] + grey[at - step * side] + grey[at + step * side] - 4 * grey[at]) ** 4;
    }
  }
  return (sum / (side - 2 * step) ** 2) ** 0.25;
}
