// Shows a plant's answer, its photos and the co-operative's advice.
import { combine } from "./answer.js";
import { byId, counted, element, fromTemplate } from "./dom.js";
import * as task from "./task.js";

const DOUBTS = {
  strange: "This is unlike the photos that the model learnt from.",
  close: "It is too close to call. Another photo of this plant may help.",
};
const DESCRIBED_ONLY = "The model has seen no photo of this, only a description. Have it checked.";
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

function showVerdict(settings, answer, photos) {
  const { label, confidence, severity, doubt, used } = answer;
  const [local, own] = [localName(settings, label), settings.contract.classes[label]];
  Object.assign(byId("answer").dataset, { label: own, confidence, severity: severity ?? "", unsure: doubt !== null });
  byId("verdict").textContent = doubt ? settings.advice.unsure.name || "Not sure. Ask an adviser." : local;
  byId("model-name").textContent = doubt || local === own ? "" : own;
  byId("detail").textContent = doubt ? DOUBTS[doubt] : `${task.detail(answer)}, from ${counted(used.length, "photo")}`;
  const hints = Object.entries(HINTS).flatMap(([flaw, cure]) => {
    const numbers = photos.flatMap((photo, at) => (photo[flaw] ? [at + 1] : []));
    const which = numbers.length > 1 ? `Photos ${numbers.join(", ")} are` : `Photo ${numbers} is`;
    return numbers.length ? [element("li", `${photos.length > 1 ? which : "The photo is"} ${cure}`)] : [];
  });
  if (!doubt && settings.contract.described_only?.includes(label)) hints.push(element("li", DESCRIBED_ONLY));
  byId("hints").replaceChildren(...hints);
}

function showPhotos(settings, answer, photos, remove) {
  const items = photos.map((photo, at) => {
    const item = fromTemplate("photo");
    const [image, canvas, button, caption] = item.querySelectorAll("img, canvas, button, p");
    Object.assign(image, { src: photo.url, alt: `Photo ${at + 1}` });
    Object.assign(button, { ariaLabel: `Remove photo ${at + 1}`, onclick: () => remove(photo) });
    if (photos.length > 1) caption.textContent = `${at + 1}. ${alone(settings, photo, answer)}`;
    if (!photo.strange) task.draw(canvas, photo, settings.contract, answer);
    return item;
  });
  byId("photos").replaceChildren(...items);
  byId("marks-label").hidden = answer.doubt === "strange";
  byId("marks-name").textContent = task.marksName(localName(settings, answer.label));
}

/** What one photo says by itself, which shows a photo of another plant or disease. */
function alone(settings, photo, answer) {
  if (photo.strange) return answer.used.includes(photo) ? "unfamiliar" : "unfamiliar, left out";
  const own = combine(settings.contract, [photo]);
  return own.doubt ? "not sure" : task.caption(localName(settings, own.label), own);
}

function showRanking(settings, answer) {
  const { title, rows } = task.ranking(settings.contract, answer);
  // For an unfamiliar photo the figures mean nothing, however high they are.
  byId("ranking").hidden = answer.doubt === "strange" || !rows.length;
  byId("ranking-title").textContent = title;
  const items = rows.map(({ at, figure, colour }) => {
    const item = fromTemplate("rank");
    const [swatch, name, amount, fill] = item.querySelectorAll(".swatch, bdi, b, .fill");
    name.textContent = localName(settings, at);
    amount.textContent = figure;
    fill.style.width = `${100 * answer.shares[at]}%`;
    swatch.hidden = !colour;
    if (colour) swatch.style.background = fill.style.background = `rgb(${colour})`;
    return item;
  });
  byId("ranks").replaceChildren(...items);
}
