// Keeps the farmer's own model in step with the kept photos. personal.js holds the rule that fits it.
import { byId, tell } from "./dom.js";
import { classesNamed } from "./names.js";
import { fitPersonal, predictPersonal } from "./personal.js";
import { allKept, amend, remember, remembered } from "./store.js";
import { Fault, word } from "./words.js";

/** A model is `{contract, isOwn, judge}`. `judge` gives a photo its `shares` and `strange`. */
export const sharedModel = ({ contract }) => ({
  contract: { ...contract, added: [] }, isOwn: false, judge: (photo) => photo,
});

/**
 * Resolves to `{current, update}`: `current()` is the model that answers, and `update()` follows a change of
 * the kept photos. `prepared` is called once their features are up to date, and `changed` with each new model.
 */
export async function offerOwnModel(settings, { examine, prepared, changed }) {
  const [shared, toggle, version] = [sharedModel(settings), byId("use-own"), await pageVersion()];
  let own = null;
  let [queue, unfinished] = [Promise.resolve(), 0];

  const report = (key, values) => tell(byId("own-state"), () => word(key, values));
  const reportChoice = () => report(toggle.checked ? "own_in_use" : "own_switched_off");

  async function refit() {
    const photos = await preparedPhotos(settings, examine, report);
    prepared();
    if (!settings.learning) return report("cannot_learn");
    report("learning");
    own = await fitted(settings, photos, version);
    own ? reportChoice() : report("own_no_better");
  }

  function update() {
    unfinished++;
    byId("kept").setAttribute("aria-busy", true);
    return (queue = queue.then(async () => {
      // A later update is waiting, and will see these photos too.
      if (unfinished > 1) return unfinished--;
      await refit().catch((cause) => {
        own = null;
        report("learning_failed", { cause });
      });
      byId("use-own-label").hidden = !own;
      await changed();
      byId("kept").setAttribute("aria-busy", --unfinished > 0);
    }));
  }

  toggle.checked = (await remembered("use own model").catch(() => {})) ?? true;
  toggle.onchange = () => {
    remember("use own model", toggle.checked).catch(() => {});
    reportChoice();
    changed();
  };
  return { current: () => (toggle.checked && own) || shared, update };
}

const pageVersion = () =>
  fetch("files.json", { cache: "no-cache" }).then((response) => response.json()).then(({ version }) => version, () => null);

/** The kept photos that have this encoder's features, under this model's spelling of their classes. */
async function preparedPhotos(settings, examine, report) {
  const { encoder } = settings;
  const kept = await allKept();
  for (const label of new Set(kept.map((photo) => photo.label))) {
    const [known, another] = classesNamed(settings, label);
    if (known === undefined || known === label || another !== undefined) continue;
    for (const { name } of kept.filter((photo) => photo.label === label)) await amend(name, { label: known });
  }
  const isReady = (photo) => photo.features && photo.encoder === encoder;
  const stale = encoder && (settings.learning || settings.hub) ? kept.filter((photo) => !isReady(photo)) : [];
  let unread = 0;
  for (const [at, { name, jpeg }] of stale.entries()) {
    report("preparing_kept", { number: at + 1, count: stale.length });
    const { features } = await examine(jpeg).catch(() => ({}));
    features ? await amend(name, { features, encoder }) : unread++;
  }
  tell(byId("kept-unread"), () => (unread ? word("kept_unreadable", { count: unread }) : ""));
  return (await allKept()).filter(isReady);
}

/** Null where the photos leave the shared model as it is. The last fit is stored, to spare one at each start. */
async function fitted(settings, photos, version) {
  if (!photos.length) return remember("personal", null).then(() => null);
  const basis = JSON.stringify([version, settings.model, photos.map(({ name, label }) => [name, label])]);
  let stored = await remembered("personal");
  if (stored?.basis !== basis) {
    // The sums that it would fetch are another model's.
    if (((await pageVersion()) ?? version) !== version) throw new Fault("restart_to_learn");
    stored = { basis, personal: await fitPersonal(settings, photos) };
    await remember("personal", stored).catch(() => {}); // on a full phone it still answers
  }
  const { personal } = stored;
  const judge = (photo) => ({ ...photo, ...predictPersonal(personal, photo.features) });
  return personal.isOwn ? { contract: widened(settings.contract, personal), isOwn: true, judge } : null;
}

/** Nothing says which crop an added class is of, so it goes with each. */
function widened(contract, { classes, shortlist_threshold, described_only }) {
  const added = [...classes.keys()].slice(contract.classes.length);
  const crops = Object.fromEntries(Object.entries(contract.crops).map(([crop, own]) => [crop, [...own, ...added]]));
  return { ...contract, classes, shortlist_threshold, crops, described_only, added };
}
