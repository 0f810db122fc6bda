import { confirmed } from "./dialogs.js";
import { button, field, fill, form, h, input, mainButton, name, say, submit, warnings } from "./dom.js";
import { get, post } from "./server.js";

export const classFields = () => [
  field("Class", input("name", { maxLength: 100 })),
  field("Description", input("description", { placeholder: "rice leaf with blast" })),
  field("Crop, if there are several", input("crop")),
];

export async function classes(main, context, notes = []) {
  const found = await get("classes");
  const again = (said) => classes(main, context, said?.notes);
  const adding = form((given) => post("classes/add", given).then(again), h("div.row.ends", classFields(), submit("Add the class")));
  const take = (proposed) => {
    adding.elements.name.value = proposed;
    adding.elements.description.focus();
  };
  const remove = async (listed) => {
    if (await confirmed(["Take ", name(listed), " off the list? No photo or label is changed."], "Remove it"))
      await post("classes/drop", { name: listed }).then(again);
  };
  fill(
    main,
    h("h1", "Classes"),
    warnings(notes),
    found.proposals.map(([proposed, farms]) =>
      h(
        "div.card",
        h("p", name(farms.join(", ")), " proposed the class ", h("b", name(proposed)), "."),
        h("div.row", mainButton("Describe and add it", () => take(proposed)), button("Decline", () => post("classes/drop", { name: proposed }).then(again))),
      ),
    ),
    h("p", "Describe each in English, by the plant, the part and the disease. The list is kept in ", name(found.file), "."),
    adding,
    found.classes.map((each) =>
      form(
        ({ description }) => post("classes/describe", { name: each.name, description }).then(() => say("Saved.")),
        h(
          "div.row.ends",
          field(
            h("span", h("b", name(each.name)), " ", each.crop && h("span.badge", name(each.crop))),
            h("textarea", { name: "description", rows: each.description.split("\n").length, value: each.description, dir: "auto" }),
          ),
          h("button", "Save"),
          button("Remove", () => remove(each.name)),
        ),
      ),
    ),
  );
}
