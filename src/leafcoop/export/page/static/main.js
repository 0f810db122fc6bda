// Starts the page, and takes each press through to the plant in hand.
import { combine, differ } from "./answer.js";
import { keepPhotos, offerCorrections } from "./corrections.js";
import { offerCrops, withinCrop } from "./crop.js";
import { byId, say, warn } from "./dom.js";
import { offerKept } from "./kept.js";
import { offerLanguages } from "./language.js";
import { startModel } from "./model.js";
import { offerOwnModel } from "./own_model.js";
import { examined, MAX_PHOTOS, Plant } from "./plant.js";
import { offerUpdates, saveFirst } from "./updates.js";
import { showAbout, showPlant } from "./view.js";
import { explain, word } from "./words.js";

let settings, examine, models, plant, closeCorrection, showKept, lastAnswer;
let queue = Promise.resolve();
/** Resolves once member.js listens. */
let listening;

async function start() {
  settings = await (await fetch("settings.json", { cache: "no-cache" })).json();
  await offerLanguages(settings);
  byId("unstarted").remove();
  await offerCrops(settings.contract, () => inTurn(draw));
  models = await offerOwnModel(settings, {
    examine: (file) => queued(() => examine(file)),
    prepared: () => announce("kept"),
    changed: () => inTurn(draw),
  });
  showAbout(settings, models.current());
  closeCorrection = offerCorrections(settings, (label) => queued(() => name(label)));
  showKept = offerKept(settings, async () => {
    await showKept();
    inTurn(forgetName);
    models.update();
  });
  await saveFirst();
  say(() => word("loading"));
  examine = await startModel(settings);
  plant = await Plant.restored(examine).catch(() => new Plant());
  if (settings.hub) listening = import("./member.js").then(({ startMember }) => void startMember(settings)).catch(failed);
  say();
  draw();
  announceAnswer();
  models.update();
  document.addEventListener("language", () => inTurn(draw));
  document.body.dataset.ready = "";
}

const failed = (error) => warn(() => explain(error));

/** Steps run one after another, so a press during a diagnosis cannot mix two plants. */
function queued(step) {
  const done = queue.then(() => started).then(step);
  queue = done.catch(() => {});
  return done;
}

const inTurn = (step) => queued(step).catch((error) => plant && failed(error));

function announce(type, detail) {
  Promise.resolve(listening).then(() => document.dispatchEvent(new CustomEvent(type, { detail })));
}

/** Counts are pooled across phones, so they take the shared model's answer, with no crop. */
function announceAnswer() {
  const { label, doubt = null } = plant.photos.length ? combine(settings.contract, plant.photos) : {};
  const detail = { plant: plant.id, label: settings.contract.classes[label] ?? null, doubt };
  const before = lastAnswer?.plant === plant.id ? lastAnswer : { label: null, doubt: null };
  if (before.label !== detail.label || before.doubt !== doubt) announce("answered", (lastAnswer = detail));
}

function judged(photos) {
  const { contract, judge } = models.current();
  return photos.map((photo) => withinCrop(contract, judge(photo)));
}

function draw() {
  showAbout(settings, models.current());
  showPlant(settings, models.current(), plant, judged(plant.photos), ({ id }) => change(() => plant.remove(id)));
}

/** `step` changes the plant's photos, and may give the messages of what went wrong. */
function change(step) {
  return inTurn(async () => {
    const faults = (await step()) ?? [];
    announceAnswer();
    if (!plant.photos.length) plant.clear();
    warn(() => faults.map((fault) => fault()).join("\n"));
    draw();
    closeCorrection();
    window.scrollTo(0, 0);
    byId(plant.waiting.length ? "question" : plant.photos.length ? "answer" : "take").focus({ preventScroll: true });
    performance.mark("shown");
    await save();
  });
}

/** A full phone still diagnoses. */
const save = () => plant.save().catch(() => {});

const noRoom = (count) => (count > 0 ? [() => word("too_many_photos", { count: MAX_PHOTOS })] : []);

async function add(files) {
  const [taken, faults] = [files.slice(0, MAX_PHOTOS - plant.waiting.length), []];
  warn();
  byId("result").setAttribute("aria-busy", true);
  window.scrollTo(0, 0);
  for (const [at, file] of taken.entries()) {
    say(() => word("looking", { number: at + 1, count: taken.length }));
    await examined(file, examine).then(
      (photo) => plant.waiting.push(photo),
      (cause) => faults.push(() => word("photo_failed", { name: file.name, cause })),
    );
  }
  say();
  byId("result").setAttribute("aria-busy", false);
  if (plant.waiting.length && !mayBeAnother()) plant.join();
  return [...noRoom(files.length - taken.length), ...faults];
}

/** A plant that the farmer has named is done with, and so is one with no room for these photos. */
function mayBeAnother() {
  const { photos, waiting, named } = plant;
  if (!photos.length) return false;
  const answerOf = (some) => combine(models.current().contract, judged(some));
  const isDone = named !== null || photos.length + waiting.length > MAX_PHOTOS;
  return isDone || waiting.some((photo) => differ(answerOf(photos), answerOf([photo])));
}

async function name(label) {
  if (!plant.photos.length) return;
  // Without the crop, since the farmer may be saying that it was the wrong one.
  const { contract, judge } = models.current();
  await keepPhotos(settings, label, combine(contract, plant.photos.map(judge)).used, plant.photos);
  plant.named = label;
  models.update();
  draw();
  window.scrollTo(0, 0);
  byId("answer").focus({ preventScroll: true });
  await Promise.all([showKept(), save()]);
}

/** The photo that was renamed or deleted may be this plant's. */
function forgetName() {
  plant.named = null;
  closeCorrection();
  return save();
}

for (const [button, input] of [["take", "camera"], ["pick", "gallery"]]) {
  byId(button).onclick = () => byId(input).click();
  byId(input).onchange = async ({ target }) => {
    const [files, start] = [[...target.files], performance.now()];
    target.value = ""; // or the same file could not be chosen twice
    if (!files.length) return;
    await change(() => add(files));
    performance.measure("diagnosis", { start, end: "shown" });
  };
}
byId("next").onclick = () => change(() => plant.clear());
byId("another").onclick = () => change(() => (plant.waiting.length ? noRoom(plant.renew()) : []));
byId("same").onclick = () => change(() => noRoom(plant.join()));
byId("marks").onchange = ({ target }) => byId("photos").classList.toggle("unmarked", !target.checked);

const started = start();
started
  .catch((cause) => {
    byId("take").hidden = byId("pick").hidden = true;
    if (!settings) return; // there are no words but those in index.html
    say();
    warn(() => word("not_loaded", { cause }));
  })
  .then(() => offerUpdates(() => queue));
