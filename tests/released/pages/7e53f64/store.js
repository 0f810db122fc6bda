// Corrected photos, kept in the browser through reloads and new versions of the model.

const FORMAT = 1;
const NAME = `leafcoop ${new URL(".", import.meta.url).pathname}`;

/** A record is `{name, label, jpeg, crc}`. Either all are kept or none. */
export const keepAll = (records) => transact("readwrite", (store) => records.forEach((record) => store.put(record)));
export const allKept = () => transact("readonly", (store) => store.getAll());
export const forgetAll = () => transact("readwrite", (store) => store.clear());

async function transact(mode, work) {
  const database = await new Promise((resolve, reject) => {
    const request = indexedDB.open(NAME, FORMAT);
    request.onupgradeneeded = () => request.result.createObjectStore("photos", { keyPath: "name" });
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
  return new Promise((resolve, reject) => {
    const transaction = database.transaction("photos", mode);
    const request = work(transaction.objectStore("photos"));
    transaction.oncomplete = () => resolve(request?.result);
    transaction.onabort = () => reject(new Error(transaction.error?.message || "the phone may be full."));
  }).finally(() => database.close());
}
