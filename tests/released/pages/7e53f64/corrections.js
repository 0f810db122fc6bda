// Correcting an answer, and handing the corrected photos over as a zip of class folders.
import { byId, counted } from "./dom.js";
import { folderName } from "./folders.js";
import { cleanCopy } from "./photo.js";
import { allKept, forgetAll, keepAll } from "./store.js";
import { bothNames } from "./view.js";
import { crc32, zip } from "./zip.js";

const MAX_KEPT = 2000; // well within what a zip without extensions can hold

export function offerCorrections(settings, currentPhotos, warn) {
  const { classes } = settings.contract;
  const [form, truth, other, outcome] = ["correction", "truth", "other", "corrected"].map(byId);
  const choices = classes.map((_, at) => new Option(bothNames(settings, at), at));
  choices.sort((one, another) => one.text.localeCompare(another.text));
  truth.replaceChildren(new Option("Choose…", ""), ...choices, new Option("Something else", "other"));

  truth.onchange = () => {
    other.required = truth.value === "other";
    other.disabled = byId("other-field").hidden = !other.required;
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const label = other.required ? other.value.trim() : classes[truth.value];
    const photos = [...currentPhotos()];
    outcome.textContent = "Keeping…";
    try {
      await correct(photos, label);
      await showKept();
      outcome.textContent = `Kept ${counted(photos.length, "photo")} as ${label}.`;
    } catch (error) {
      outcome.textContent = `Nothing was kept: ${error.message}`;
    }
  };
  const failed = (error) => warn(`The corrected photos could not be reached: ${error.message}`);
  byId("save").onclick = () => saveZip().catch(failed);
  byId("forget").onclick = () => {
    if (!confirm("Delete the corrected photos from this page? A zip that you saved stays.")) return;
    forgetAll().then(showKept).then(() => byId("take").focus(), failed);
  };
  showKept().catch(failed);

  return {
    reset() {
      form.reset();
      truth.onchange();
      outcome.textContent = "";
      byId("correct").open = false;
    },
  };
}

async function correct(photos, label) {
  if ((await allKept()).length + photos.length > MAX_KEPT) {
    throw new Error(`this page holds ${MAX_KEPT} photos at most. Save them as a zip, then delete them.`);
  }
  const records = [];
  for (const { file } of photos) {
    const jpeg = await cleanCopy(file);
    const crc = crc32(new Uint8Array(await jpeg.arrayBuffer()));
    // Named by content, so that a second correction replaces the first and no photo is in two classes.
    records.push({ name: `${crc.toString(16).padStart(8, "0")}-${jpeg.size}.jpg`, label, jpeg, crc });
  }
  await keepAll(records);
}

async function showKept() {
  const { length } = await allKept();
  byId("kept").hidden = !length;
  byId("kept-count").textContent =
    `${counted(length, "photo")} on this phone. Give the zip to whoever trains your farm's model.`;
}

async function saveZip() {
  const entries = (await allKept()).map(({ name, label, jpeg, crc }) => ({
    path: `${folderName(label)}/${name}`, blob: jpeg, crc,
  }));
  const now = new Date();
  const href = URL.createObjectURL(zip(entries, now));
  const download = `corrected-${now.toISOString().slice(0, 10)}.zip`;
  Object.assign(document.createElement("a"), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 600_000); // a phone may first ask where to put it
}
