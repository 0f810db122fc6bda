import { zoom } from "./dialogs.js";
import { field, fill, h, name, options, percent, warnings } from "./dom.js";
import { get, upload } from "./server.js";

const HINTS = { dark: "It is dark. Take it again in better light.", blurred: "It is blurred. Take it again, holding still." };
const MAX_BYTES = 60e6;

function answered(title, { answer, photo, drawn }) {
  const picture = (src, caption) => h("figure", h("img", { src, alt: caption, onclick: () => zoom(title, src) }), h("figcaption.muted", caption));
  const line = (each) => h("li", name(each), `: ${percent(answer.probabilities[each])}`);
  return [
    h("h2", answer.unsure ? ["Not sure: ", answer.reason] : [answer.healthy ? "Healthy" : name(answer.label), ` (${percent(answer.confidence)})`]),
    answer.unsure && h("p", "Its best guess is ", name(answer.label), ". ", HINTS[answer.hint]),
    answer.described_only && h("p", "The model knows this class only from its description."),
    answer.severity != null && !answer.healthy && h("p", `${percent(answer.severity)} of the leaf is affected.`),
    answer.shortlist.length > 1 && [h("p", "Shortlist:"), h("ul", answer.shortlist.map(line))],
    h("div.side-by-side", picture(photo, title), picture(drawn, answer.areas ? "What it found" : "Where the model looked")),
  ];
}

export async function diagnose(main, { signal }) {
  const { models } = await get("diagnose");
  if (!models.length) {
    const link = (page, text) => h("a", { href: `#${page}` }, text);
    fill(main, h("h1", "Diagnose"), h("p", "There is no model yet. ", link("label", "Label some photos"), " and make one, or ", link("membership", "join a hub"), "."));
    return;
  }
  const [model, crop, results] = [options("model", models.map((each) => each.title)), h("div"), h("div")];
  model.onchange = () => {
    const { crops } = models[model.selectedIndex];
    fill(crop, crops.length > 0 && field("Crop", options("crop", ["", ...crops], (each) => each || "Any")));
  };
  model.onchange();

  async function take(files) {
    const query = { model: model.value, crop: crop.querySelector("select")?.value ?? "" };
    const cards = files.map((file) => h("section.card", h("p", name(file.name)), h("progress")));
    results.prepend(...cards);
    for (const [at, file] of files.entries()) {
      try {
        if (file.size > MAX_BYTES) throw new Error(`it is over ${MAX_BYTES / 1e6} MB`);
        fill(cards[at], answered(file.name, await upload("diagnose", query, file)));
      } catch (error) {
        fill(cards[at], warnings([`${file.name}: ${error.message}`]));
      }
    }
  }

  const chooser = h("input", { type: "file", multiple: true, accept: "image/*,.heic,.heif" });
  chooser.onchange = () => (take([...chooser.files]), (chooser.value = ""));
  addEventListener("dragover", (event) => event.preventDefault(), { signal });
  addEventListener("drop", (event) => (event.preventDefault(), take([...event.dataTransfer.files])), { signal });
  fill(
    main,
    h("h1", "Diagnose"),
    h("div.row", field("Model", model), crop),
    h("label.drop", "Drop photos here, or choose them. They stay on this computer.", chooser),
    results,
  );
}
