// Starts the page, and holds the photos of the plant in hand.
import { offerCorrections } from "./corrections.js";
import { byId, megabytes } from "./dom.js";
import { startModel } from "./model.js";
import { canKeep, isKept, keep, newerVersion } from "./offline.js";
import { showAbout, showPlant } from "./view.js";

const MAX_PHOTOS = 12;

/** Each has `file`, `url`, and what worker.js found in it. */
let photos = [];
let queue = Promise.resolve();

const say = (text) => (byId("status").textContent = text);
const warn = (text) => (byId("fault").textContent = text);

async function download() {
  const bar = byId("download");
  try {
    await keep((done, total) => {
      if (bar.hidden) say(`Saving ${megabytes(total)} on this phone. Stay connected.`);
      Object.assign(bar, { hidden: false, max: total, value: done });
    });
  } finally {
    bar.hidden = true;
    say("");
  }
}

async function start() {
  say("Starting…");
  // Saving comes first, so that the model is downloaded once and not twice.
  if (canKeep() && !(await isKept())) {
    await download().catch((error) => warn(`This page is not saved for offline use. ${error.message}`));
  }
  byId("offline").textContent = !canKeep()
    ? "Offline use needs HTTPS"
    : (await isKept()) ? "✓ Works offline" : "Needs a connection";
  say("Loading the model…");
  const settings = await (await fetch("settings.json", { cache: "no-cache" })).json();
  showAbout(settings);
  const corrections = offerCorrections(settings, () => photos, warn);
  const examine = await startModel(settings);
  say("");
  document.body.dataset.ready = "";
  return { settings, corrections, examine };
}

async function offerUpdate() {
  const size = await newerVersion();
  if (size === null) return;
  Object.assign(byId("update"), { hidden: false, textContent: `Get the new version (${megabytes(size)})` });
}

/** Steps run one after another, so a press during a diagnosis cannot mix two plants. */
function inTurn(step) {
  queue = queue.then(() => started.then(step, () => {})).catch((error) => warn(error.message));
}

function show({ settings, corrections }) {
  showPlant(settings, photos, (photo) => inTurn((page) => drop(page, [photo])));
  corrections.reset();
  window.scrollTo(0, 0);
  byId(photos.length ? "answer" : "take").focus({ preventScroll: true });
}

function drop(page, unwanted) {
  unwanted.forEach((photo) => URL.revokeObjectURL(photo.url));
  photos = photos.filter((photo) => !unwanted.includes(photo));
  warn("");
  show(page);
}

async function add(page, files) {
  const room = MAX_PHOTOS - photos.length;
  const faults = files.length > room ? [`One plant takes ${MAX_PHOTOS} photos at most. The rest were left out.`] : [];
  const taken = files.slice(0, room);
  warn("");
  byId("result").ariaBusy = "true";
  window.scrollTo(0, 0);
  for (const [at, file] of taken.entries()) {
    say(taken.length > 1 ? `Looking at photo ${at + 1} of ${taken.length}…` : "Looking at the photo…");
    try {
      photos.push({ file, ...(await page.examine(file)), url: URL.createObjectURL(file) });
    } catch (error) {
      faults.push(`${file.name}: ${error.message}`);
    }
  }
  say("");
  warn(faults.join("\n"));
  byId("result").ariaBusy = "false";
  show(page);
}

for (const [button, input] of [["take", "camera"], ["pick", "gallery"]]) {
  byId(button).onclick = () => byId(input).click();
  byId(input).onchange = ({ target }) => {
    const files = [...target.files];
    const start = performance.now();
    target.value = ""; // or the same file could not be chosen twice
    if (!files.length) return;
    inTurn(async (page) => {
      await add(page, files);
      performance.measure("diagnosis", { start });
    });
  };
}
byId("next").onclick = () => inTurn((page) => drop(page, photos));
byId("marks").onchange = ({ target }) => byId("photos").classList.toggle("unmarked", !target.checked);
byId("update").onclick = ({ target }) => {
  target.hidden = true;
  download().then(() => location.reload(), (error) => {
    target.hidden = false;
    warn(`The new version is not saved, and this one still works. ${error.message}`);
  });
};

const started = start();
started.then(offerUpdate, (error) => {
  say("");
  warn(`The model could not be loaded. Connect and reload, or try a newer browser. (${error.message})`);
  byId("take").hidden = byId("pick").hidden = true;
  return offerUpdate();
});
