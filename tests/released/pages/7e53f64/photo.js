// From a file to the upright sRGB picture that photos/pictures.py would give.
import { averageBlocks } from "./resize.js";

const MAX_BYTES = 100e6;
const MAX_PIXELS = 250e6;
const STRIP = 256; // rows at a time: phones refuse a canvas the size of their own photos
const KEPT_SIDE = 1600;

/** `{width, height, data}` in RGB bytes. A JPEG is halved, up to three times, while both sides reach `atLeast`. */
export async function readPhoto(file, atLeast) {
  const bitmap = await decode(file);
  try {
    const [first, second] = new Uint8Array(await file.slice(0, 2).arrayBuffer());
    const spare = first === 0xff && second === 0xd8 ? Math.min(bitmap.width, bitmap.height) / atLeast : 1;
    return reduced(bitmap, [8, 4, 2].find((factor) => factor <= spare) ?? 1);
  } finally {
    bitmap.close();
  }
}

/** A smaller JPEG of the pixels alone, and so without the place, the time or the camera. */
export async function cleanCopy(file) {
  const bitmap = await decode(file);
  const scale = Math.min(1, KEPT_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale - 1e-6));
  const pen = whiteCanvas(width, height);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return pen.canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

async function decode(file) {
  if (file.size > MAX_BYTES) throw new Error(`larger than ${MAX_BYTES / 1e6} MB. Take a smaller photo.`);
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error("damaged, or not a kind of photo that this browser opens. Use JPEG, PNG or WebP.");
  });
  if (bitmap.width * bitmap.height <= MAX_PIXELS) return bitmap;
  bitmap.close();
  throw new Error(`more than ${MAX_PIXELS / 1e6} megapixels. Take a smaller photo.`);
}

function whiteCanvas(width, height) {
  const pen = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, width, height);
  return pen;
}

function reduced(bitmap, factor) {
  // At exactly a half, a canvas's bilinear scaling is the mean of four pixels, and is quicker than a loop.
  const half = factor >= 4 ? 2 : 1;
  const [across, down] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side / half));
  const block = factor / half;
  const [width, height] = [across, down].map((side) => Math.ceil(side / block));
  const data = new Uint8Array(3 * width * height);
  const pen = whiteCanvas(across, STRIP);
  for (let top = 0; top < down; top += STRIP) {
    pen.fillRect(0, 0, across, STRIP);
    pen.drawImage(bitmap, 0, -top, across, down);
    const strip = pen.getImageData(0, 0, across, Math.min(STRIP, down - top));
    data.set(averageBlocks(strip, block, block).data, 3 * width * (top / block));
  }
  return { width, height, data };
}
