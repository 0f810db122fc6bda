// The kept photos: seeing, renaming and deleting each, and handing them over as a zip of class folders.
import { agrees, byId, fromTemplate, warn } from "./dom.js";
import { folderName } from "./folders.js";
import { localName } from "./names.js";
import { offerNaming } from "./naming.js";
import { allKept, amend, forget, forgetAll } from "./store.js";
import { explain, fill, word } from "./words.js";
import { zip } from "./zip.js";

const AT_ONCE = 12;

const failed = (error) => warn(() => explain(error));

/** `changed` is called after each change that is made here. Returns a function that shows the photos anew. */
export function offerKept(settings, changed) {
  let [limit, renamed] = [AT_ONCE, null];

  const startRenaming = offerNaming(byId("renaming"), settings, async (label) => {
    await amend(renamed.name, { label });
    byId("rename").close();
    await changed();
  });

  function rename(photo, url) {
    renamed = photo;
    byId("renamed").src = url;
    startRenaming(photo.label);
    byId("rename").showModal();
  }

  async function remove(questionKey, work) {
    if (!(await agrees(questionKey, "bin", "delete"))) return;
    await work().then(changed, failed);
    (byId("kept").hidden ? byId("take") : byId("kept-list").firstElementChild).focus();
  }

  function item(photo, at) {
    const made = fromTemplate("kept-photo");
    const [image, caption, pencil, bin] = made.querySelectorAll("img, p, button");
    const values = { number: at + 1 };
    Object.assign(image, { src: URL.createObjectURL(photo.jpeg), alt: word("photo_number", values) });
    fill(caption, localName(settings, photo.label));
    pencil.setAttribute("aria-label", word("rename_photo", values));
    pencil.onclick = () => rename(photo, image.src);
    bin.setAttribute("aria-label", word("delete_photo", values));
    bin.onclick = () => remove("ask_delete_photo", () => forget(photo.name));
    return made;
  }

  async function show() {
    const kept = (await allKept()).sort((one, other) => (other.time ?? 0) - (one.time ?? 0));
    const shown = byId("kept-list").open ? kept.slice(0, limit) : [];
    byId("kept").hidden = !kept.length;
    fill(byId("kept-count"), word("kept_count", { count: kept.length }));
    for (const { src } of byId("kept-photos").querySelectorAll("img")) URL.revokeObjectURL(src);
    byId("kept-photos").replaceChildren(...shown.map(item));
    byId("more-kept").hidden = kept.length <= limit;
  }

  const refresh = () => show().catch(failed);
  byId("kept-list").ontoggle = refresh;
  byId("more-kept").onclick = () => {
    limit += AT_ONCE;
    refresh();
  };
  byId("stop-renaming").onclick = () => byId("rename").close();
  byId("save").onclick = () => saveZip().catch(failed);
  byId("forget").onclick = () => remove("ask_delete_all", forgetAll);
  for (const event of ["language", "kept"]) document.addEventListener(event, () => show().catch(() => {}));
  refresh();
  return refresh;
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
