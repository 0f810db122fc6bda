// The buttons and messages of offline.js. Only a first visit downloads unasked, and nothing reloads unasked.
import { byId, tell, warn } from "./dom.js";
import { canKeep, isKept, keep, newerVersion } from "./offline.js";
import { remember, remembered } from "./store.js";
import { megabytes, word } from "./words.js";

const UNSAVED = "unsaved";

/** Resolves when the model may be loaded. Saving comes first, so that it is downloaded once and not twice. */
export async function saveFirst() {
  await showState();
  if (!canKeep() || (await isKept())) return;
  await new Promise((proceed) => {
    const goOn = () => {
      byId("use-unsaved").hidden = true;
      proceed();
    };
    const goUnsaved = () => remember(UNSAVED, true).catch(() => {}).then(goOn);
    async function save() {
      byId("save-page").hidden = byId("use-unsaved").hidden = true;
      const outcome = await download("not_saved");
      byId("save-page").hidden = outcome === "saved";
      await showState();
      if (outcome === "saved") remember(UNSAVED, false).catch(() => {}).then(goOn);
      else if (outcome === "full") goUnsaved();
      else byId("use-unsaved").hidden = "ready" in document.body.dataset;
    }
    byId("save-page").onclick = save;
    byId("use-unsaved").onclick = () => {
      warn();
      goUnsaved();
    };
    remembered(UNSAVED).catch(() => false).then((unsaved) => {
      byId("save-page").hidden = !unsaved;
      unsaved ? goOn() : save();
    });
  });
}

/** Looks for a new version, now and whenever the connection returns. `settled` resolves once the plant is stored. */
export function offerUpdates(settled) {
  const [update, restart] = ["update", "restart"].map(byId);
  async function look() {
    const size = await newerVersion();
    if (size === null || !byId("saving").hidden) return;
    tell(update.querySelector("span"), () => word("get_update", { size: megabytes(size) }));
    update.hidden = false;
  }
  update.onclick = async () => {
    update.hidden = true;
    const next = (await download("update_failed")) === "saved" ? restart : update;
    next.hidden = false;
  };
  restart.onclick = () => settled().then(() => location.reload());
  window.addEventListener("online", look);
  return look();
}

async function showState() {
  const key = !canKeep() ? "needs_https" : (await isKept()) ? "works_offline" : "needs_connection";
  tell(byId("offline"), () => word(key));
}

/** Resolves to "saved", "cancelled", "full" or "failed". */
async function download(failureKey) {
  const [bar, text, stop] = [byId("download"), byId("saving-text"), new AbortController()];
  let size;
  warn();
  tell(text, () => word("connecting"));
  bar.removeAttribute("value");
  byId("saving").hidden = false;
  byId("cancel").onclick = () => stop.abort();
  try {
    await keep((done, total) => {
      if (size !== total) tell(text, () => word("saving", { size: megabytes(total) }));
      Object.assign(bar, { max: (size = total), value: done });
    }, stop.signal);
    return "saved";
  } catch (cause) {
    if (stop.signal.aborted) return "cancelled";
    warn(() => word(failureKey, { cause }));
    return cause.key === "storage_full" ? "full" : "failed";
  } finally {
    byId("saving").hidden = true;
  }
}
