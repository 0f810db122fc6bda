// Firefox decodes a JPEG that was cut short, with the missing rows blank, and the model would judge that picture.

const [MARKER, START, SCAN, END] = [0xff, 0xd8, 0xda, 0xd9];

/** Whether a file is a JPEG whose picture has no end. A thumbnail's end does not count, nor what follows the picture's. */
export async function isCutShort(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  if (bytes[0] !== MARKER || bytes[1] !== START) return false;
  let at = 2;
  while (bytes[at] === MARKER && bytes[at + 1] !== SCAN) {
    at += bytes[at + 1] === MARKER ? 1 : 2 + 256 * bytes[at + 2] + bytes[at + 3];
  }
  while ((at = bytes.indexOf(MARKER, at) + 1)) if (bytes[at] === END) return false;
  return true;
}
