// A folder with nothing in it.

import { classFields } from "./classes.js";
import { button, field, fill, form, h, input, submit } from "./dom.js";
import { post } from "./server.js";

export function start(main, { again }) {
  const rows = h("div");
  const addRow = () => rows.append(h("div.row", classFields()));
  const valuesOf = (row) => Object.fromEntries([...row.querySelectorAll("input")].map((each) => [each.name, each.value]));
  [1, 2, 3].forEach(addRow);
  fill(
    main,
    h("h1", "This folder is empty"),
    h(
      "section.card",
      h("h2", "For a farm"),
      h("p", "Copy your photos into it, in any folders or none. They are never moved or changed."),
      button("I have copied them", () => post("label/reload").then(again)),
    ),
    h(
      "section.card",
      h("h2", "For a co-operative's hub"),
      form(
        ({ address }) => post("hub/init", { address, classes: [...rows.children].map(valuesOf).filter((each) => each.name.trim()) }).then(again),
        field("The address and port at which farms can reach this computer", input("address", { required: true, placeholder: "hub.example.org:8443" })),
        h("p", "List what the model should tell apart, healthy plants too. A description in English lets it know a class before any farm has photos of it."),
        rows,
        h("div.row", button("Another class", addRow), submit("Set up the hub")),
      ),
    ),
  );
}
