// Building the page's elements, and its messages.
import { fill, word } from "./words.js";

const SVG = "http://www.w3.org/2000/svg";
const messages = new Map();

export const byId = (id) => document.getElementById(id);

/** `stated` is the text's direction, where it is not the page's. */
export const element = (tag, text, stated) => fill(document.createElement(tag), text, stated);

export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

/** One of the symbols in index.html. */
export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `#icon-${name}`);
  return svg;
}

export function button(iconName, key, onclick) {
  const made = Object.assign(document.createElement("button"), { type: "button", onclick });
  made.append(icon(iconName), document.createElement("span"));
  relabel(made, key);
  return made;
}

/** Gives a control another of the page's words. */
export function relabel(control, key) {
  fill(control.querySelector("span"), word(key)).dataset.word = key;
}

/** Shows what `text()` gives, now and after each change of language. Without `text`, it shows nothing. */
export function tell(node, text = () => "") {
  messages.set(node, text);
  fill(node, text());
}

export const say = (text) => tell(byId("status"), text);

export function warn(text) {
  tell(byId("fault"), text);
  if (text?.()) window.scrollTo(0, 0);
}

/** Asks before a step that cannot be undone. The buttons of confirm() would be in the browser's language. */
export function agrees(questionKey, iconName, yesKey) {
  const dialog = byId("ask");
  const yes = button(iconName, yesKey, () => dialog.close("yes"));
  fill(dialog.querySelector("h2"), word(questionKey));
  dialog.querySelector(".pair").replaceChildren(button("cross", "cancel", () => dialog.close()), yes);
  yes.id = "agree";
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

document.addEventListener("language", () => messages.forEach((text, node) => fill(node, text())));
