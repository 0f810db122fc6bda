import { button, field, fill, form, h, input, mainButton, name } from "./dom.js";
import { address } from "./server.js";

// Resolves to what `content` passes to its argument, or to undefined if it is closed.
export function dialog(tag, content) {
  return new Promise((resolve) => {
    const box = h(tag, { onclose: () => (box.remove(), resolve()) });
    document.body.append(fill(box, content((value) => (resolve(value), box.close()))));
    box.showModal();
  });
}

export const confirmed = (text, yes) =>
  dialog("dialog", (end) => [h("p", text), h("div.row", button("Cancel", () => end(false)), mainButton(yes, () => end(true)))]);

export const chooseClass = (classes) =>
  dialog("dialog", (end) => {
    const list = h("div.list");
    const typed = input("class", { maxLength: 100, oninput: show });
    function show() {
      const text = typed.value.trim();
      const has = (each) => text.toLowerCase().split(/\s+/).every((word) => each.toLowerCase().includes(word));
      const same = classes.filter((each) => each.toLowerCase() === text.toLowerCase());
      fill(
        list,
        [...new Set([...same, ...classes.filter(has)])].map((each) => button(name(each), () => end(each))),
        text && !same.length && button(["New class: ", name(text)], () => end(text)),
      );
    }
    show();
    return [form(() => list.firstChild?.click(), field("Type a class, or choose one", typed)), list, button("Cancel", () => end())];
  });

export const photoAddress = (file, size) => address("photo", size ? { file, size } : { file });

export const zoom = (title, src = photoAddress(title)) =>
  dialog("dialog.picture", (end) => [
    h("div.row", button("Close", () => end()), name(title), h("small", "Click the photo to enlarge it.")),
    h("div.scroll", h("img", { src, alt: title, onclick: ({ target }) => target.classList.toggle("full") })),
  ]);
