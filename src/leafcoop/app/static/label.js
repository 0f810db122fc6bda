import { decide, undo } from "./decisions.js";
import { chooseClass, confirmed } from "./dialogs.js";
import { button, checkbox, counted, fill, h, handler, jobLog, mainButton, name, number, options, pager, percent, say, warnings } from "./dom.js";
import { Grid } from "./grid.js";
import { get, post, watch } from "./server.js";

const ENOUGH = {
  "too few to tell": "Label more, at least four of each class.",
  "still helping": "More labels are still helping.",
  unclear: "It is not yet clear whether more labels help.",
  "levelled off": "You can stop: more labels have stopped helping.",
};
const GROUPS_AT_FIRST = 6;

const go = (query) => (location.hash = `label?${new URLSearchParams(query)}`);

export async function label(main, { signal, query }) {
  const [status, body, views, tools] = [h("div"), h("div"), h("span"), h("section")];
  const isGuessing = !("label" in query);
  let state, groups = GROUPS_AT_FIRST, wasFitting;
  const grid = new Grid({ signal, areLeftOut: query.label === "", classes: () => state.classes, changed: () => refresh(), undo: () => undo().then(redraw) });

  async function redraw() {
    state = await get("label", { groups: isGuessing });
    grid.clear();
    fill(body, isGuessing ? guesses() : await labelled());
    showStatus();
  }

  function guesses() {
    if (!state.is_ready) return null;
    if (!state.groups.length) return h("p", "Every photo has a label.");
    const more = () => ((groups += GROUPS_AT_FIRST), redraw());
    return [
      h("p.muted", "Put the wrong ones right by the buttons under them, then accept the rest. Click photos to choose several."),
      h("p.muted.keys", "Keys: arrows move, space chooses, 1 to 3 take another guess, L any class, X leaves out, Z zooms, A accepts the group, U undoes."),
      state.groups.slice(0, groups).map(group),
      state.groups.length > groups && button(`Show more of the ${state.groups.length} groups`, more),
    ];
  }

  function group({ label: guess, photographs, first }) {
    const tiles = first.map(({ files, others }) => grid.tile(files, guess ? others : state.classes.slice(0, 3), true));
    const accept = async (event) => {
      if (event.detail > 1) return; // by now the next group is under the pointer
      const files = tiles.filter((tile) => !tile.isDone).flatMap((tile) => tile.files);
      const changed = await decide({ files, label: guess, only_unlabelled: true });
      if (changed < files.length) say(`${counted(files.length - changed, "photo")} had been labelled in another tab, and stayed so.`);
      await redraw();
      grid.focusFirst();
    };
    return h(
      "section.group",
      h(
        "div.row",
        h("h2", guess ? name(guess) : "No guess yet", " ", h("small", `${first.length} of ${number(photographs)}`)),
        guess ? mainButton("Accept these", accept, { name: "accept" }) : button("Guess from my labels", redraw),
      ),
      h("div.grid", tiles),
    );
  }

  async function labelled() {
    const page = Number(query.page ?? 0);
    const found = await get("label/done", { label: query.label, page });
    const rename = async () => {
      const label = await chooseClass(state.classes);
      if (label) await decide({ files: found.every, label }).then(() => go({ label }));
    };
    const unname = async () => {
      if (await confirmed(["Take ", name(query.label), " as only a folder's name? Its photos will then wait for labels."], "It is no class"))
        await decide({ files: found.folders }).then(() => go({}));
    };
    return [
      h(
        "div.row",
        h("h2", query.label ? name(query.label) : "Left out"),
        query.label && button("Give them all another class…", rename),
        found.folders.length > 0 && button("This folder is no class", unname),
      ),
      h("div.grid", found.files.map((file) => grid.tile([file], [], false))),
      pager(page, found.pages, (to) => go({ ...query, page: to })),
    ];
  }

  function showViews() {
    const titles = new Map([
      ["", `To label (${number(state.unlabelled)})`],
      ...Object.entries(state.counts).map(([each, count]) => [`=${each}`, `${each} (${number(count)})`]),
      ["=", `Left out (${number(state.left_out)})`],
    ]);
    const choice = options("view", [...titles.keys()], (key) => titles.get(key));
    Object.assign(choice, { value: isGuessing ? "" : `=${query.label}`, ariaLabel: "Show" });
    choice.onchange = () => go(choice.value ? { label: choice.value.slice(1) } : {});
    if (views.textContent !== choice.textContent) fill(views, choice);
  }

  const doubtfulFolder = ([named, folders]) =>
    h(
      "div.warning",
      h("p", "The photos in the folder ", h("b", name(named)), " are taken to show a class of that name."),
      h(
        "div.row",
        mainButton("It is only a folder", () => decide({ files: folders }).then(redraw)),
        button("It is a class", () => post("classes/add", { name: named }).then(redraw)),
      ),
    );

  function showStatus() {
    const { files, unlabelled, unreadable, progress, jobs } = state;
    const reload = (given) => post("label/reload", given).then(redraw);
    const reading = checkbox("descriptions", "Guess from the classes' descriptions too. It is more accurate, and needs 1.5 GB, which is downloaded once.", state.reads_descriptions);
    reading.onchange = handler(({ target }) => reload({ reads_descriptions: target.checked }));
    showViews();
    fill(
      status,
      warnings([...state.notes, ...[jobs.fit, jobs.measure].flatMap((job) => job?.error ?? [])]),
      state.has_masks && warnings(["These photos are labelled by their masks, so there is nothing to label here."]),
      unreadable.length > 0 &&
        h(
          "p.warning",
          `${counted(unreadable.length, "file")} cannot be opened, such as `,
          name(unreadable[0]),
          ". ",
          button("Leave out", () => decide({ files: unreadable, left_out: true }).then(redraw)),
        ),
      state.doubtful_folders.filter(([, folders]) => folders.length).map(doubtfulFolder),
      h("progress", { max: files || 1, value: files - unlabelled, ariaLabel: "Photos decided" }),
      h(
        "p",
        h("b", `${number(files - unlabelled)} of ${counted(files, "photo")} decided.`),
        progress?.accuracy != null && ` Accuracy so far: ${percent(progress.accuracy)} (likely ${progress.interval.map(percent).join(" to ")}).`,
        unlabelled > 0 && progress?.more_labels && ` ${ENOUGH[progress.more_labels.verdict]}`,
      ),
      !state.is_ready && jobLog(jobs.prepare, "Looking at the photos. This is slow only the first time."),
    );
    fill(
      tools,
      h(
        "div.row",
        button("Look for new photos", () => reload()),
        button("Make a model of these labels", () => post("label/model").then(refresh), { disabled: !Object.keys(state.counts).length }),
      ),
      state.can_read_descriptions && reading,
      jobs["own model"]?.state === "done" ? h("p", jobs["own model"].lines.at(-1)) : jobLog(jobs["own model"], "Making the model."),
    );
  }

  fill(main, h("div.row", h("h1", "Label"), views), status, body, tools, grid.bar);
  await redraw();
  const refresh = await watch("label", () => ({ groups: false }), signal, (now) => {
    // New guesses are shown when the next group is accepted, and never under the hand, unless there were none.
    const hasFirstGuesses = wasFitting && now.jobs.fit?.state === "done" && !state.groups[0]?.label;
    const isDue = now.is_ready !== state.is_ready || (hasFirstGuesses && !grid.isTouched);
    [state, wasFitting] = [{ ...now, groups: state.groups }, now.jobs.fit?.state === "running"];
    showStatus();
    if (isGuessing && isDue) handler(redraw)();
  });
}
