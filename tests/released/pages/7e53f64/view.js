// Shows a plant's answer, its photos and the co-operative's advice.
import { combine } from "./answer.js";
import { byId, counted, element, fromTemplate } from "./dom.js";
import { drawEvidence, drawMask } from "./overlay.js";

const TOP = 3;
const DOUBTS = {
  strange: "This is unlike the photos that the model learnt from.",
  close: "It is too close to call. Another photo of this plant may help.",
};
const HINTS = { dark: "dark. Try again in more light.", blurred: "blurred. Hold still, and tap the leaf to focus." };

/** The co-operative's name for a class, or else the model's. */
function localName(settings, at) {
  return entryOf(settings, at)?.name || settings.contract.classes[at];
}

export function bothNames(settings, at) {
  const [local, own] = [localName(settings, at), settings.contract.classes[at]];
  return local === own ? own : `${local} (${own})`;
}

export function showAbout(settings) {
  const { classes, privacy } = settings.contract;
  byId("known").replaceChildren(...classes.map((_, at) => element("li", bothNames(settings, at))));
  byId("privacy").replaceChildren(...privacy.map((sentence) => element("p", sentence)));
}

export function showPlant(settings, photos, remove) {
  const any = photos.length > 0;
  byId("welcome").hidden = any;
  byId("result").hidden = byId("next").hidden = !any;
  byId("take").textContent = any ? "Take another" : "Take a photo";
  byId("pick").textContent = any ? "Choose more" : "Choose photos";
  if (!any) return byId("photos").replaceChildren();
  const answer = combine(settings.contract, photos);
  showVerdict(settings, answer, photos);
  showPhotos(settings, answer, photos, remove);
  showRanking(settings, answer);
  const entry = answer.doubt ? settings.advice.unsure : entryOf(settings, answer.label);
  const sections = entry?.sections ?? [];
  byId("advice").replaceChildren(...sections.flatMap(([title, text]) => [element("h2", title), element("p", text)]));
}

function entryOf({ advice, contract }, at) {
  return Object.hasOwn(advice.classes, contract.classes[at]) ? advice.classes[contract.classes[at]] : undefined;
}

/** Never 100% or 0%: no model is that sure. */
function chance(share) {
  return share < 0.005 ? "<1%" : `${Math.min(Math.round(100 * share), 99)}%`;
}

function area(share) {
  return share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(share > 0 && share < 0.0995 ? 1 : 0)}%`;
}

function showVerdict(settings, { label, confidence, severity, doubt, used, shares }, photos) {
  const [local, own] = [localName(settings, label), settings.contract.classes[label]];
  const amount = !settings.contract.masks
    ? `${chance(confidence)} confidence`
    : severity === null ? `Covers ${area(shares[label])} of the picture` : `Severity ${area(severity)} of the leaf`;
  Object.assign(byId("answer").dataset, { label: own, confidence, severity: severity ?? "", unsure: doubt !== null });
  byId("verdict").textContent = doubt ? settings.advice.unsure.name || "Not sure. Ask an adviser." : local;
  byId("model-name").textContent = doubt || local === own ? "" : own;
  byId("detail").textContent = doubt ? DOUBTS[doubt] : `${amount}, from ${counted(used.length, "photo")}`;
  const hints = Object.entries(HINTS).flatMap(([flaw, cure]) => {
    const numbers = photos.flatMap((photo, at) => (photo[flaw] ? [at + 1] : []));
    const which = numbers.length > 1 ? `Photos ${numbers.join(", ")} are` : `Photo ${numbers} is`;
    return numbers.length ? [element("li", `${photos.length > 1 ? which : "The photo is"} ${cure}`)] : [];
  });
  byId("hints").replaceChildren(...hints);
}

function showPhotos(settings, answer, photos, remove) {
  const { masks } = settings.contract;
  const items = photos.map((photo, at) => {
    const item = fromTemplate("photo");
    const [image, canvas, button, caption] = item.querySelectorAll("img, canvas, button, p");
    Object.assign(image, { src: photo.url, alt: `Photo ${at + 1}` });
    Object.assign(button, { ariaLabel: `Remove photo ${at + 1}`, onclick: () => remove(photo) });
    if (photos.length > 1) caption.textContent = `${at + 1}. ${alone(settings, photo, answer)}`;
    if (!photo.strange && masks) drawMask(canvas, photo.mask, masks);
    if (!photo.strange && !masks) drawEvidence(canvas, photo.evidence, answer.label);
    return item;
  });
  byId("photos").replaceChildren(...items);
  byId("marks-label").hidden = answer.doubt === "strange";
  byId("marks-name").textContent = masks ? "Show the outlines" : `Show what points to ${localName(settings, answer.label)}`;
}

/** What one photo says by itself, which shows a photo of another plant or disease. */
function alone(settings, photo, answer) {
  if (photo.strange) return answer.used.includes(photo) ? "unfamiliar" : "unfamiliar, left out";
  const { label, severity, doubt } = combine(settings.contract, [photo]);
  return doubt ? "not sure" : localName(settings, label) + (severity ? `, ${area(severity)}` : "");
}

function showRanking(settings, { order, shares, doubt }) {
  const { masks } = settings.contract;
  const shown = masks ? order.filter((at) => shares[at] > 0 && at !== masks.background) : order.slice(0, TOP);
  // For an unfamiliar photo the figures mean nothing, however high they are.
  byId("ranking").hidden = doubt === "strange" || !shown.length;
  byId("ranking-title").textContent = masks ? "Share of the picture" : doubt ? "It could be" : "Most likely";
  const items = shown.map((at) => {
    const item = fromTemplate("rank");
    const [swatch, name, figure, fill] = item.querySelectorAll(".swatch, bdi, b, .fill");
    name.textContent = localName(settings, at);
    figure.textContent = (masks ? area : chance)(shares[at]);
    fill.style.width = `${100 * shares[at]}%`;
    swatch.hidden = !masks;
    if (masks) swatch.style.background = fill.style.background = `rgb(${masks.colours[at]})`;
    return item;
  });
  byId("ranks").replaceChildren(...items);
}
