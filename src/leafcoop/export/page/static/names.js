// What a class is called in the chosen language, and which class a typed name means.
import { language, translated, word } from "./words.js";

export const adviceOf = (settings, chosen = language()) => chosen.advice ?? settings.advice;

export function entryOf(settings, name, chosen) {
  const { classes } = adviceOf(settings, chosen);
  return Object.hasOwn(classes, name) ? classes[name] : undefined;
}

/** The co-operative's name for a class, or else the model's. */
export const localName = (settings, name) => entryOf(settings, name)?.name || translated("class", name);

export function bothNames(settings, name) {
  const local = localName(settings, name);
  return local === name ? name : word("both_names", { local, name });
}

/** Equal for names that differ only in case, spaces or punctuation, as `name_key` is in data/labels/names.py. */
export function nameKey(name) {
  const folded = name.normalize("NFKC").toLowerCase().toUpperCase().toLowerCase().replaceAll("ς", "σ");
  const text = folded.replaceAll("i\u0307", "i").normalize("NFKC").replace(/[\ufe00-\ufe0f]/g, "");
  const words = text.replace(/[^\p{L}\p{M}\p{N}\p{So}+<>≤≥]/gu, " ");
  return words.replace(/(\p{Nd}) +(?=\p{Nd})/gu, "$1.").replaceAll(" ", "") || text.replace(/\s/g, "");
}

/** The model's classes that `typed` may mean: by their own names, or else by their names in any language. */
export function classesNamed(settings, typed) {
  const { classes } = settings.contract;
  const same = classes.filter((name) => nameKey(name) === nameKey(typed));
  const isCalled = (name, chosen) =>
    [entryOf(settings, name, chosen)?.name, chosen.words[`class: ${name}`]].some(
      (local) => local && [local, `${local} ${name}`].some((form) => looseKey(form) === looseKey(typed)),
    );
  return same.length ? same : classes.filter((name) => settings.languages.some((chosen) => isCalled(name, chosen)));
}

/** People leave out Latin accents, and Arabic's vowel marks and hamzas, when they type. */
const looseKey = (name) => nameKey(name.normalize("NFD").replace(/[\u0300-\u036f\u0640\u064b-\u0655]/g, ""));
