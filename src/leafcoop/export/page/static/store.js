// What the page keeps in the browser, through reloads and new versions of the model.
import { Fault } from "./words.js";

/** 1 had only `photos`, and no features in them. */
const FORMAT = 2;
const NAME = `leafcoop ${new URL(".", import.meta.url).pathname}`;
const STORES = { photos: { keyPath: "name" }, plant: { keyPath: "id" }, state: {} };

/** A record is `{name, label, jpeg, crc, features, encoder}`, perhaps without the last two. All are kept or none. */
export const keepAll = (records) => write("photos", (store) => records.forEach((record) => store.put(record)));
export const allKept = () => read("photos", (store) => store.getAll());
export const forget = (name) => write("photos", (store) => store.delete(name));
export const forgetAll = () => write("photos", (store) => store.clear());

/** Changes some fields of a kept photo, unless it has been deleted meanwhile. */
export const amend = (name, changes) =>
  write("photos", (store) => {
    store.get(name).onsuccess = ({ target: { result } }) => result && store.put({ ...result, ...changes });
  });

export const remembered = (key) => read("state", (store) => store.get(key));
export const remember = (key, value) => write("state", (store) => store.put(value, key));

/** The files of the plant in hand, as `{id, file}`. */
export const heldFiles = () => read("plant", (store) => store.getAll());

/** Replaces them, and writes only those that are new. */
export const holdFiles = (records) =>
  write("plant", (store) => {
    store.getAllKeys().onsuccess = ({ target: { result: held } }) => {
      for (const id of held) if (!records.some((record) => record.id === id)) store.delete(id);
      for (const record of records) if (!held.includes(record.id)) store.put(record);
    };
  });

const read = (name, work) => transact(name, "readonly", work);
const write = (name, work) => transact(name, "readwrite", work);

async function transact(name, mode, work) {
  let database;
  try {
    database = await open();
    return await new Promise((resolve, reject) => {
      const transaction = database.transaction(name, mode);
      const request = work(transaction.objectStore(name));
      transaction.oncomplete = () => resolve(request?.result);
      transaction.onabort = () => reject(transaction.error);
    });
  } catch (error) {
    const isFull = !error || error.name === "QuotaExceededError";
    throw isFull ? new Fault("storage_full") : new Fault("storage_failed", { cause: error.message });
  } finally {
    database?.close();
  }
}

function open() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open(NAME, FORMAT);
    request.onupgradeneeded = () => {
      for (const [name, options] of Object.entries(STORES)) {
        if (!request.result.objectStoreNames.contains(name)) request.result.createObjectStore(name, options);
      }
    };
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
