// A class's folder: safe to unpack on any system, and still the same class when leafcoop reads it.

const MAX_BYTES = 240;
const RESERVED = /^(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]|conin\$|conout\$)(?= *(\.|$))/i;
// Folders that photos/lists.py passes over.
const HIDDEN = /^(@eadir|\$recycle\.bin|system volume information|lost\+found|thumbs\.db|desktop\.ini)$/i;

export function folderName(label) {
  // Class names ignore punctuation, except < and >, which they equate with these wide forms.
  const letters = [
    ...label
      .normalize("NFC")
      .replace(/[\p{Cc}\p{Cs}\p{Bidi_Control}/\\:*?"|]/gu, "_")
      .replaceAll("<", "＜")
      .replaceAll(">", "＞")
      .replace(/^(~\$|[\s._]+)/, "_")
      .replace(RESERVED, "$&_")
      .replace(HIDDEN, "$&_"),
  ].slice(0, MAX_BYTES);
  while (new TextEncoder().encode(letters.join("")).length > MAX_BYTES) letters.pop();
  return letters.join("").replace(/[\s.]+$/, "_") || "_";
}
