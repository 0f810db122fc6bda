// Writes a zip without compression, which JPEGs do not need.

const VERSION = 20;
const ON_UNIX = 3 << 8; // unzip reads the names of a DOS archive in an old code page, whatever the flag says
const UTF8_NAMES = 1 << 11;
const PLAIN_FILE = 0o100644 * 2 ** 16;

const TABLE = Uint32Array.from({ length: 256 }, (_, value) => {
  for (let bit = 0; bit < 8; bit++) value = value & 1 ? 0xedb88320 ^ (value >>> 1) : value >>> 1;
  return value;
});

export function crc32(bytes) {
  return ~bytes.reduce((crc, byte) => TABLE[(crc ^ byte) & 0xff] ^ (crc >>> 8), -1) >>> 0;
}

/** Each entry has a `path`, a `blob` and the blob's `crc`. */
export function zip(entries, when) {
  const day = ((Math.max(when.getFullYear(), 1980) - 1980) << 9) | ((when.getMonth() + 1) << 5) | when.getDate();
  const time = (when.getHours() << 11) | (when.getMinutes() << 5);
  const files = [];
  const directory = [];
  let offset = 0;
  for (const { path, blob, crc } of entries) {
    const name = new TextEncoder().encode(path);
    const header = [short(VERSION, UTF8_NAMES, 0, time, day), long(crc, blob.size, blob.size), short(name.length, 0)];
    const file = new Blob([long(0x04034b50), ...header, name, blob]);
    directory.push(long(0x02014b50), short(ON_UNIX | VERSION), ...header, short(0, 0, 0), long(PLAIN_FILE, offset), name);
    files.push(file);
    offset += file.size;
  }
  const listing = new Blob(directory);
  const end = [long(0x06054b50), short(0, 0, entries.length, entries.length), long(listing.size, offset), short(0)];
  return new Blob([...files, listing, ...end], { type: "application/zip" });
}

const littleEndian = (size, values) =>
  Uint8Array.from(values.flatMap((value) => Array.from({ length: size }, (_, at) => value >>> (8 * at))));
const short = (...values) => littleEndian(2, values);
const long = (...values) => littleEndian(4, values);
