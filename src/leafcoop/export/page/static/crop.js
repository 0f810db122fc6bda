// Diagnosing among one crop's classes, by the rule in export/contract.py.
import { byId } from "./dom.js";
import { remember, remembered } from "./store.js";
import { translated, word } from "./words.js";

/** `changed` is called at each choice. */
export async function offerCrops({ crops }, changed) {
  const chooser = byId("crop");
  const list = (chosen) => {
    const options = Object.keys(crops).map((name) => new Option(translated("crop", name), name));
    options.sort((one, other) => one.text.localeCompare(other.text));
    chooser.replaceChildren(new Option(word("any_crop"), ""), ...options);
    chooser.value = Object.hasOwn(crops, chosen) ? chosen : "";
  };
  list(await remembered("crop").catch(() => ""));
  document.addEventListener("language", () => list(chooser.value));
  chooser.onchange = () => {
    remember("crop", chooser.value).catch(() => {});
    changed();
  };
  byId("crop-field").hidden = chooser.length < 2;
}

/** The photo as it is judged given the chosen crop. */
export function withinCrop(contract, photo) {
  if (!byId("crop").value) return photo;
  const possible = contract.crops[byId("crop").value];
  const kept = photo.shares.map((share, at) => (possible.includes(at) ? share + 1e-300 : 0));
  const sum = kept.reduce((total, share) => total + share);
  const strange = photo.strange || sum < contract.least_crop_share;
  return { ...photo, shares: kept.map((share) => share / sum), strange };
}
