// The form that names a class: one of the model's, one that the farmer has used before, or a new one.
import { tell } from "./dom.js";
import { bothNames, classesNamed, nameKey } from "./names.js";
import { allKept } from "./store.js";
import { explain, Fault, word } from "./words.js";

/** `submit` is given the class's name. Returns a function that starts the form afresh, perhaps on a class. */
export function offerNaming(form, settings, submit) {
  const [list, field, typed, outcome] = form.querySelectorAll("select, div, input, p");
  let names = settings.contract.classes;

  function showChoices(value = list.value) {
    const choices = names.map((name) => new Option(bothNames(settings, name), `class ${name}`));
    choices.sort((one, other) => one.text.localeCompare(other.text));
    list.replaceChildren(new Option(word("choose"), ""), ...choices, new Option(word("something_else"), "other"));
    list.value = value;
    if (list.selectedIndex < 0) list.value = "";
    list.onchange();
  }

  async function refresh() {
    const kept = await allKept().catch(() => []);
    names = [...new Set([...settings.contract.classes, ...kept.map(({ label }) => label)])];
    showChoices();
  }

  list.onchange = () => (field.hidden = list.value !== "other");
  form.onsubmit = async (event) => {
    event.preventDefault();
    tell(outcome);
    try {
      await submit(list.value.startsWith("class ") ? list.value.slice("class ".length) : meant(list.value && typed.value));
    } catch (error) {
      tell(outcome, () => explain(error));
    }
  };

  function meant(text) {
    const name = text.normalize("NFC").replace(/\p{Bidi_Control}/gu, "").replace(/[\s\p{Cc}]+/gu, " ").trim();
    if (!/[\p{L}\p{N}\p{So}]/u.test(name) || nameKey(name) === "ignore") throw new Fault("name_needed");
    const [known, another] = classesNamed(settings, name);
    if (another !== undefined) throw new Fault("name_shared");
    return known ?? names.find((each) => nameKey(each) === nameKey(name)) ?? name;
  }

  document.addEventListener("language", () => showChoices());
  document.addEventListener("kept", refresh);
  refresh();
  return (name) => {
    typed.value = "";
    tell(outcome);
    showChoices(name === undefined ? "" : `class ${name}`);
  };
}
