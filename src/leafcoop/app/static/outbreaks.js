import { checkbox, field, fill, form, h, input, jobLog, options, question, submit } from "./dom.js";
import { NOISE } from "./models.js";
import { address, get, post, watch } from "./server.js";

export async function outbreaks(main, { app, signal }) {
  const { models, folder } = await get("outbreaks");
  const [log, result, start] = [h("div"), h("div"), submit("Count")];
  const count = ({ by_subfolder, epsilon, ...given }) =>
    post("outbreaks", { ...given, by_subfolder: Boolean(by_subfolder), epsilon: epsilon ? Number(epsilon) : null }).then(refresh);
  const atHub = () => [
    h("p", "The farms that agree to it add up their weekly counts, by area. The hub must be open, with a published model."),
    question("Add noise, for privacy?", "epsilon", NOISE, ""),
  ];
  const atFarm = () => [
    h("div.row", field("The folder of scouting photos", input("folder", { value: folder, required: true })), field("Model", options("model", models))),
    checkbox("by_subfolder", "Each folder inside it is a place, such as a field.", false),
  ];
  fill(
    main,
    h("h1", "Outbreaks"),
    h("p", "Which disease is rising, and where? This counts diagnoses by the week in which each photo was taken."),
    app.kind === "hub" || models.length ? form(count, app.kind === "hub" ? atHub() : atFarm(), start) : h("p", "It takes a model. Label some photos and make one, or join a hub."),
    log,
    result,
  );
  let shown;
  const refresh = await watch("outbreaks", () => ({}), signal, ({ job, made }) => {
    start.disabled = job?.state === "running";
    fill(log, job?.state !== "done" && jobLog(job, "Counting."));
    if (!made || shown === (shown = made)) return;
    const page = address("outbreaks/trends.html", { made });
    fill(
      result,
      h("div.row", h("a", { href: address("outbreaks/trends.csv") }, "Save the table"), h("a", { href: page, target: "_blank" }, "Open in a tab, to print or save")),
      h("iframe", { src: page, title: "Each disease by place and week" }),
    );
  });
}
