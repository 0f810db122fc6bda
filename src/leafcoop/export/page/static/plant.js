// The plant in hand. Its files are stored too, because a phone may end the tab while its camera is open.
import { heldFiles, holdFiles, remember, remembered } from "./store.js";

export const MAX_PHOTOS = 12;
const MAX_AGE = 12 * 3600e3;

const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export class Plant {
  id = newId();
  /** Each has `id`, `file`, `url`, and what worker.js found in it. */
  photos = [];
  /** Newer photos, which wait for the farmer to say whether they are of this plant. */
  waiting = [];
  /** The class that the farmer gave to exactly these photos. */
  named = null;

  /** The plant that was in hand when the page last ran, unless that was long ago. */
  static async restored(examine) {
    const [plant, state] = [new Plant(), await remembered("plant")];
    if (state && Math.abs(Date.now() - state.time) < MAX_AGE) {
      const files = new Map((await heldFiles()).map(({ id, file }) => [id, file]));
      for (const list of ["photos", "waiting"]) {
        for (const id of state[list].filter((each) => files.has(each))) {
          plant[list].push(await examined(files.get(id), examine, id));
        }
      }
      if (!plant.photos.length) [plant.photos, plant.waiting] = [plant.waiting, []];
      if (plant.photos.length) Object.assign(plant, { id: state.id, named: state.named });
    }
    if (state && !plant.photos.length) await plant.save();
    return plant;
  }

  async save() {
    const [photos, waiting] = [this.photos, this.waiting].map((list) => list.map(({ id }) => id));
    await holdFiles([...this.photos, ...this.waiting].map(({ id, file }) => ({ id, file })));
    await remember("plant", { id: this.id, named: this.named, photos, waiting, time: Date.now() });
  }

  /** Takes in the photos that wait, and gives the number that found no room. */
  join() {
    const all = [...this.photos, ...this.waiting];
    release(all.slice(MAX_PHOTOS));
    Object.assign(this, { photos: all.slice(0, MAX_PHOTOS), waiting: [], named: null });
    return all.length - this.photos.length;
  }

  /** Becomes another plant, of the photos that wait. */
  renew() {
    release(this.photos);
    Object.assign(this, { id: newId(), photos: [] });
    return this.join();
  }

  clear() {
    release(this.waiting.splice(0));
    this.renew();
  }

  remove(id) {
    release(this.photos.filter((photo) => photo.id === id));
    this.photos = this.photos.filter((photo) => photo.id !== id);
  }
}

export async function examined(file, examine, id = newId()) {
  return { ...(await examine(file)), id, file, url: URL.createObjectURL(file) };
}

const release = (photos) => photos.forEach(({ url }) => URL.revokeObjectURL(url));
