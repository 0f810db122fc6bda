// The page's words in the chosen language. page/words/*.toml hold the English, and page/texts.py reads the sheet.

const RIGHT_TO_LEFT = /(?=\p{L})[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/gu;
const ISOLATED = /[\u2066\u2067][^\u2069]*\u2069/g;
/** Seven digits or more, in groups. */
const TELEPHONE = /\+?\p{Nd}(?:[ -]?\p{Nd}){6,}/gu;

let english = {};
let current = { code: "en", direction: "ltr", words: {} };

/** An error that a farmer may read. It holds no words, so that a worker can throw it too. */
export class Fault extends Error {
  constructor(key, values = {}) {
    super(key);
    Object.assign(this, { key, values });
  }
}

/** A value may be a number, a text or an error. With a `count` of 1, the entry `KEY_one` is preferred. */
export function word(key, values = {}) {
  const keys = values.count === 1 ? [`${key}_one`, key] : [key];
  const text = [current.words, english].flatMap((words) => keys.map((each) => words[each])).find(Boolean) ?? key;
  return text.replace(/\{(\w+)\}/g, (_, name) => shown(values[name] ?? ""));
}

/** Any error as a sentence. The browser's own text is kept, for whoever is asked to help. */
export const explain = (error) =>
  error.key ? word(error.key, error.values) : word("unexpected", { cause: error.message ?? String(error) });

/** The sheet's translation of a crop's name, a class's name or a heading. */
export const translated = (kind, text) => current.words[`${kind}: ${text}`] ?? text;

export const language = () => current;

export const number = (value, options) => value.toLocaleString(current.code, options);

export const percent = (share, digits = 0) =>
  number(share, { style: "percent", minimumFractionDigits: digits, maximumFractionDigits: digits });

export const megabytes = (bytes) =>
  bytes < 1e6 ? word("under_a_megabyte") : word("megabytes", { count: Math.round(bytes / 1e6) });

/** Unlike dir="auto", it is not misled by a first word such as a product's name. `stated` settles a mixed text. */
export function directionOf(text, stated = current.direction) {
  const sentence = text.replace(ISOLATED, ""); // the names in it have no say
  const judged = /\p{L}/u.test(sentence) ? sentence : text;
  const [leftwards, all] = [RIGHT_TO_LEFT, /\p{L}/gu].map((letters) => judged.match(letters)?.length ?? 0);
  if (!all) return stated;
  return leftwards && (stated === "rtl" || 2 * leftwards > all) ? "rtl" : "ltr";
}

/** `chosen` is one of `settings.languages`. */
export function useLanguage(settings, chosen) {
  [english, current] = [settings.words, chosen];
  Object.assign(document.documentElement, { lang: chosen.code, dir: chosen.direction });
  for (const node of document.querySelectorAll("[data-word]")) fill(node, word(node.dataset.word));
  for (const node of document.querySelectorAll("[data-aria]")) node.setAttribute("aria-label", word(node.dataset.aria));
  document.dispatchEvent(new CustomEvent("language"));
}

/** Users' text reaches the page only as textContent, here or directly. */
export function fill(node, text, stated) {
  const dir = directionOf(text, stated);
  const inOnePiece = (number) => `\u2066${number.replaceAll(" ", "\u00a0")}\u2069`;
  return Object.assign(node, { textContent: dir === "rtl" ? text.replace(TELEPHONE, inOnePiece) : text, dir });
}

function shown(value) {
  if (typeof value === "number") return number(value);
  const text = value instanceof Error ? explain(value) : String(value);
  if (!/\p{L}/u.test(text)) return text;
  const direction = directionOf(text);
  // An isolate keeps a name from trading places with the numbers and punctuation around it.
  if (direction === "rtl") return `\u2067${text}\u2069`;
  return current.direction === "rtl" ? `\u2066${text}\u2069` : text;
}
