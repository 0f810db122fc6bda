// Confirming or correcting an answer, which keeps the plant's photos under that class.
import { byId, tell, warn } from "./dom.js";
import { localName } from "./names.js";
import { offerNaming } from "./naming.js";
import { cleanCopy } from "./photo.js";
import { allKept, keepAll } from "./store.js";
import { explain, Fault, word } from "./words.js";
import { crc32 } from "./zip.js";

const MAX_KEPT = 2000; // well within what a zip without extensions can hold

/** `name` is called with the class that the farmer gives. Returns a function that closes the form. */
export function offerCorrections(settings, name) {
  const reset = offerNaming(byId("correction"), settings, name);
  byId("confirm").onclick = () => name(byId("answer").dataset.label).catch((error) => warn(() => explain(error)));
  return () => {
    reset();
    tell(byId("corrected"));
    byId("correct").open = false;
  };
}

/** Keeps the photos that an answer `used`, of `all` the plant's. */
export async function keepPhotos(settings, label, used, all) {
  tell(byId("corrected"), () => word("keeping"));
  try {
    const records = new Map();
    for (const photo of used) {
      const record = await recordOf(photo, label, settings.encoder);
      records.set(record.name, record);
    }
    const names = new Set([...(await allKept()).map(({ name }) => name), ...records.keys()]);
    if (names.size > MAX_KEPT) throw new Fault("too_many_kept", { count: MAX_KEPT });
    await keepAll([...records.values()]);
    byId("correct").open = false;
    tell(byId("corrected"), () => {
      const kept = word("kept_as", { count: records.size, name: localName(settings, label) });
      return used.length < all.length ? `${kept} ${word("unfamiliar_not_kept")}` : kept;
    });
  } catch (cause) {
    tell(byId("corrected"));
    throw new Fault("nothing_kept", { cause });
  }
}

async function recordOf({ file, features }, label, encoder) {
  const jpeg = await cleanCopy(file);
  const crc = crc32(new Uint8Array(await jpeg.arrayBuffer()));
  // Named by content, so that a second correction replaces the first and no photo is in two classes.
  const name = `${crc.toString(16).padStart(8, "0")}-${jpeg.size}.jpg`;
  return { name, label, jpeg, crc, features, encoder, time: Date.now() };
}
