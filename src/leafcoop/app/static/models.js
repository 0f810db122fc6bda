import { confirmed } from "./dialogs.js";
import { button, checkbox, counted, fill, form, h, jobLog, mainButton, name, question, submit, warnings, when } from "./dom.js";
import { serving } from "./farms.js";
import { address, get, post, watch } from "./server.js";

const QUALITIES = [
  ["field", "The one that reads the classes' descriptions. It is the most accurate. The hub downloads 1.5 GB, once."],
  ["fast", "The small one. Farms send a third as much."],
];
export const NOISE = [
  ["", "No. The hub sees only totals over the farms, and the result is the most accurate."],
  ["4", "Yes (ε = 4). It becomes hard to tell whether a given photo was used, and accuracy falls."],
  ["1", "Yes, much (ε = 1). That is far harder to tell, and it takes many photos to learn anything."],
];
const FEWEST = 3;
const VERDICTS = { better: "Better", worse: "Worse", unclear: "No clear difference" };

function card(model, isBusy, refresh) {
  const publish = async () => {
    const warning = model.verdict === "worse" && !model.was_published ? " The farms found it worse than the one that they had." : "";
    if (await confirmed(`Give this model to every farm?${warning} You can go back.`, model.was_published ? "Go back" : "Publish"))
      await post("hub/publish", { run: model.run }).then(refresh);
  };
  const standing = model.published ? "Published" : model.was_published ? "Earlier" : "Candidate";
  return h(
    "div.card",
    h(
      "div.row",
      h("h2", model.date ? when(model.date) : model.run, " ", h(model.published ? "span.badge.good" : "span.badge", standing)),
      !model.published && (model.was_published ? button : mainButton)(model.was_published ? "Go back to this" : "Publish", publish, { disabled: isBusy }),
    ),
    model.comparison && h("p", model.verdict && h("b", `${VERDICTS[model.verdict]}. `), model.comparison),
    warnings(model.notes),
    h(
      "p.muted",
      model.members?.length > 0 && ["From ", name(model.members.join(", ")), ". "],
      `Run ${model.run}. `,
      model.has_report && h("a", { href: address("hub/report", { run: model.run }), target: "_blank" }, "Its report"),
    ),
  );
}

export async function models(main, { signal }) {
  const { choices } = await get("hub");
  const [hub, run, kept, earlier, start] = [h("div"), h("div"), h("div"), h("div"), submit("Start a run")];
  const restart = checkbox("restart", "Give up the unfinished run. Otherwise, with the same choices, it goes on where it stopped.", false);
  const train = (given) =>
    post("hub/train", { quality: given.quality, epsilon: given.epsilon ? Number(given.epsilon) : null, restart: "restart" in given }).then(refresh);
  fill(
    main,
    h("h1", "Models"),
    hub,
    kept,
    h(
      "section.card",
      h("h2", "Train a new one"),
      h("p", "The farms keep the model that they have until you publish the new one."),
      form(train, question("Which kind?", "quality", QUALITIES, choices.quality), question("Add noise, for privacy?", "epsilon", NOISE, choices.epsilon), restart, start),
      run,
    ),
    earlier,
  );
  const refresh = await watch("hub", () => ({}), signal, (found) => {
    const { status, jobs, farms } = found;
    const isBusy = status.training || [jobs.train, jobs.publish].some((job) => job?.state === "running");
    const members = farms.filter((each) => each.standing === "enrolled");
    const have = members.filter((each) => each.has_model).length;
    const cards = found.models.map((each) => card(each, isBusy, () => refresh()));
    const isCurrent = (each, at) => at === 0 || found.models[at].published;
    const connected = farms.filter((each) => each.connected).length;
    start.disabled = isBusy || connected < FEWEST;
    restart.hidden = isBusy || !status.stage || /^(finished|diverged)/.test(status.stage);
    fill(hub, serving(found, () => refresh()), h("p", `${connected} of ${counted(members.length, "farm")} connected.`, connected < FEWEST && " A run takes at least three."));
    fill(run, jobLog(jobs.train, "The run goes on if you close this tab."), !restart.hidden || isBusy ? h("p.muted", `Latest run: ${status.stage ?? "starting"}`) : null);
    fill(
      kept,
      jobLog(jobs.publish, "Publishing."),
      found.models.some((each) => each.published) && h("p", `${have} of ${counted(members.length, "farm")} have the published model.`),
      cards.filter(isCurrent),
    );
    fill(earlier, cards.filter((each, at) => !isCurrent(each, at)));
  });
}
