// Shows a plant's answer, its photos and the co-operative's advice.
import { combine, differ } from "./answer.js";
import { byId, element, fromTemplate, relabel } from "./dom.js";
import { adviceOf, bothNames, entryOf, localName } from "./names.js";
import * as task from "./task.js";
import { fill, language, number, translated, word } from "./words.js";

/** `model` is what answers: see own_model.js. */
export function showAbout(settings, model) {
  byId("known").replaceChildren(...model.contract.classes.map((name) => element("li", bothNames(settings, name))));
  fill(byId("privacy-summary"), word(settings.privacy_key));
  byId("privacy").replaceChildren(...settings.contract.privacy.map((sentence) => element("p", sentence, "ltr")));
}

/** `photos` are the plant's, as `model` judges them. */
export function showPlant(settings, model, plant, photos, remove) {
  const [any, asks] = [photos.length > 0, plant.waiting.length > 0];
  byId("welcome").hidden = any;
  byId("next").hidden = !any;
  byId("question").hidden = !asks;
  byId("result").hidden = byId("evidence").hidden = !any || asks;
  relabel(byId("take"), any ? "take_more" : "take");
  relabel(byId("pick"), any ? "pick_more" : "pick");
  if (asks) [byId("earlier").src, byId("later").src] = [plant.photos.at(-1).url, plant.waiting.at(-1).url];
  if (!any) return byId("photos").replaceChildren();
  const { contract } = model;
  const answer = combine(contract, photos);
  const { label, confidence, severity, doubt } = answer;
  const facts = { label: contract.classes[label], confidence, severity: severity ?? "", unsure: doubt !== null };
  Object.assign(byId("answer").dataset, facts, { model: model.isOwn ? "own" : "shared" });
  // The farmer's word stands over the model's, so that no advice is shown for a disease that they ruled out.
  const name = plant.named ?? (doubt ? null : facts.label);
  const nameAt = (at) => localName(settings, contract.classes[at]);
  showVerdict(settings, name, name === facts.label && answer.healthy);
  showGrounds(settings, model, answer, photos, plant.named !== null);
  showAdvice(settings, name);
  showPhotos(contract, nameAt, answer, photos, remove);
  showRanking(contract, nameAt, answer);
  byId("confirm").hidden = doubt !== null || plant.named !== null;
}

const statedDirection = (settings, text) => (adviceOf(settings).right_to_left.includes(text) ? "rtl" : undefined);

/** `name` is null for an answer that is not sure. A segmenter's name for a healthy leaf is only "leaf". */
function showVerdict(settings, name, isHealthyLeaf) {
  const local = name === null ? adviceOf(settings).unsure.name || word("not_sure") : localName(settings, name);
  const verdict = isHealthyLeaf && local === name ? word("healthy") : local;
  byId("answer").classList.toggle("unsure", name === null);
  fill(byId("verdict"), verdict, statedDirection(settings, verdict));
  fill(byId("model-name"), name === null || local === name ? "" : name);
}

function showGrounds(settings, { contract, isOwn }, answer, photos, isNamed) {
  const { label, doubt, used } = answer;
  const finding = doubt ? word(`doubt_${doubt}`) : word("from_photos", { finding: task.detail(answer), count: used.length });
  fill(byId("detail"), isNamed ? word("by_farmer") : finding);
  fill(byId("source"), isNamed || !settings.learning ? "" : word(isOwn ? "by_own" : "by_shared"));
  const hints = ["dark", "blurred"].flatMap((flaw) => {
    const numbers = photos.flatMap((photo, at) => (photo[flaw] ? [number(at + 1)] : []));
    return numbers.length ? [word(flaw, { numbers: numbers.join(", "), count: numbers.length })] : [];
  });
  if (!doubt && contract.described_only.includes(label)) hints.push(word("described_only"));
  const clear = photos.filter((photo) => !photo.dark && !photo.blurred);
  if (photos.length > 1 && clear.some((photo) => differ(answer, combine(contract, [photo])))) hints.push(word("photos_differ"));
  byId("hints").replaceChildren(...(isNamed ? [] : hints).map((hint) => element("li", hint)));
}

function showAdvice(settings, name) {
  const entry = name === null ? adviceOf(settings).unsure : entryOf(settings, name);
  const parts = (entry?.sections ?? []).flatMap(([heading, text]) => {
    const stated = statedDirection(settings, text) ?? language().direction;
    const paragraph = element("p", text, stated);
    if (paragraph.dir === "rtl") paragraph.textContent = withDosesInPlace(paragraph.textContent);
    return [element("h2", translated("heading", heading), stated), paragraph];
  });
  byId("advice").replaceChildren(...parts);
}

/** In "Mancozeb 80%: 2.5 غرام" the dose would join the Latin words, far from its unit. A mark parts them. */
const withDosesInPlace = (text) =>
  text.replace(/([A-Za-z%)]|[A-Za-z] \d+)(?=[,:;-]? +(?:- )?\d[\d.,-]* *[\u0590-\u08ff])/g, "$1\u200f");

function showPhotos(contract, nameAt, answer, photos, remove) {
  // The marks come from the shared model, which has none for a class that it does not know.
  const hasMarks = answer.doubt !== "strange" && !contract.added.includes(answer.label);
  const items = photos.map((photo, at) => {
    const item = fromTemplate("photo");
    const [image, canvas, button, caption] = item.querySelectorAll("img, canvas, button, p");
    Object.assign(image, { src: photo.url, alt: word("photo_number", { number: at + 1 }) });
    button.setAttribute("aria-label", word("remove_photo", { number: at + 1 }));
    button.onclick = () => remove(photo);
    if (photos.length > 1) fill(caption, `${number(at + 1)}. ${alone(contract, nameAt, photo, answer)}`);
    if (hasMarks && !photo.strange) task.draw(canvas, photo, contract, answer);
    return item;
  });
  byId("photos").replaceChildren(...items);
  byId("marks-label").hidden = !hasMarks;
  fill(byId("marks-name"), task.marksName(nameAt(answer.label)));
}

/** What one photo says by itself, which shows a photo of another plant or disease. */
function alone(contract, nameAt, photo, answer) {
  if (photo.strange) return word(answer.used.includes(photo) ? "photo_unfamiliar" : "photo_left_out");
  const own = combine(contract, [photo]);
  return own.doubt ? word("photo_unsure") : task.caption(nameAt(own.label), own);
}

function showRanking(contract, nameAt, answer) {
  const { title, rows } = task.ranking(contract, answer);
  // For an unfamiliar photo the figures mean nothing, however high they are.
  byId("ranking").hidden = answer.doubt === "strange" || !rows.length;
  fill(byId("ranking-title"), title);
  const items = rows.map(({ at, figure, colour }) => {
    const item = fromTemplate("rank");
    const [swatch, name, amount, bar] = item.querySelectorAll(".swatch, bdi, b, .fill");
    fill(name, nameAt(at));
    fill(amount, figure);
    bar.style.width = `${100 * answer.shares[at]}%`;
    swatch.hidden = !colour;
    if (colour) swatch.style.background = bar.style.background = `rgb(${colour})`;
    return item;
  });
  byId("ranks").replaceChildren(...items);
}
