// From a phone's photos or answers to a masked upload. privacy/phones is the other side.
import * as HPKE from "./hpke.js";

export const suite = new HPKE.CipherSuite(HPKE.KEM_DHKEM_P256_HKDF_SHA256, HPKE.KDF_HKDF_SHA256, HPKE.AEAD_AES_128_GCM);

export const toHex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
export const randomBytes = () => crypto.getRandomValues(new Uint8Array(32));
export const sha256 = async (...parts) => new Uint8Array(await crypto.subtle.digest("SHA-256", await joined(parts)));

const joined = async (parts) => new Uint8Array(await new Blob(parts).arrayBuffer());

/** What the phone shows the hub to enrol, and the name that follows from it. */
export async function identityOf(secret) {
  const ticket = await sha256("leafcoop phone ticket 1", secret);
  return { ticket, id: toHex(await sha256(ticket)).slice(0, 32) };
}

/** The sums of tasks/classification/lda.py. A row is `{at, features}`, with `at` a position in the classes. */
export async function statisticsOf(rows, { classes, features: side }) {
  const [counts, sums, moments] = [classes.length, classes.length * side, (side * (side + 1)) / 2].map((size) => new Float64Array(size));
  for (const [number, { at, features }] of rows.entries()) {
    counts[at]++;
    for (let row = 0, place = 0; row < side; row++) {
      sums[at * side + row] += features[row];
      for (let column = row; column < side; column++) moments[place++] += features[row] * features[column];
    }
    if (number % 20 === 19) await new Promise((resolve) => setTimeout(resolve)); // the page stays responsive
  }
  return { counts, sums, moments };
}

/** The arrays of scouting/counts.py. A row is `{at, week, doubt}`. */
export function countsOf(rows, { classes, first_week }, weeks) {
  const [answers, unsure] = [classes.length, 2].map((columns) => new Float64Array(weeks * columns));
  for (const { at, week, doubt } of rows.filter(({ week }) => week >= first_week && week < first_week + weeks)) {
    answers[(week - first_week) * classes.length + at]++;
    if (doubt) unsure[2 * (week - first_week) + (doubt === "strange")]++;
  }
  return { answers, unsure };
}

/** `{announced, bytes}`: all that leaves the phone. The seed is forgotten once it is sealed to the sponsor. */
export async function masked(arrays, steps, terms, { id, secret, sponsorKey }, number) {
  const size = Object.keys(steps).reduce((total, name) => total + arrays[name].length, 1);
  const words = new Uint32Array(size); // it wraps round, as the ring does
  let place = 0;
  for (const [name, step] of Object.entries(steps)) {
    for (const value of arrays[name]) words[size - 1] -= words[place++] = Math.round(value / step);
  }
  const seed = randomBytes();
  const key = await crypto.subtle.importKey("raw", seed, "AES-CTR", false, ["encrypt"]);
  const stream = { name: "AES-CTR", counter: new Uint8Array(16), length: 64 };
  const view = new DataView(await crypto.subtle.encrypt(stream, key, new Uint8Array(4 * size)));
  words.forEach((value, at) => view.setUint32(4 * at, view.getUint32(4 * at, true) + value, true));

  const bound = ["leafcoop phone upload 1", id, number, terms.kind, terms.encoder, terms.features, terms.first_week, terms.classes];
  const options = { info: await sha256(JSON.stringify(bound)) };
  const sealed = await suite.Seal(await suite.DeserializePublicKey(sponsorKey), await joined([seed, secret]), options);
  const announced = {
    number,
    terms,
    sealed: toHex(await joined([sealed.encapsulatedSecret, sealed.ciphertext])),
    digest: toHex(await sha256(view)),
  };
  return { announced, bytes: view.buffer };
}
