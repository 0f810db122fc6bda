// Photos that are labelled by touch or by key.

import { decide } from "./decisions.js";
import { chooseClass, photoAddress, zoom } from "./dialogs.js";
import { button, counted, fill, h, handler, mainButton, name, say } from "./dom.js";

const THUMBNAIL = 320;
const tiles = () => [...document.querySelectorAll(".tile")];
const selected = () => [...document.querySelectorAll(".tile.selected")];

export class Grid {
  bar = h("div.row.bar");
  isTouched = false;

  constructor({ signal, areLeftOut, classes, changed, undo }) {
    Object.assign(this, { areLeftOut, classes, changed, undo });
    addEventListener("keydown", (event) => this.#onKey(event), { signal });
  }

  clear() {
    this.isTouched = false;
    this.#deselect();
  }

  focusFirst() {
    tiles()[0]?.focus();
  }

  // `others` are the classes to offer. A tile that `isGuess` overrules no decision from another tab.
  tile(files, others, isGuess) {
    const tile = h(
      "figure.tile",
      { tabIndex: 0, files, others, isGuess, isDone: false, title: files[0] },
      h("img", { src: photoAddress(files[0], THUMBNAIL), alt: files[0], loading: "lazy", onclick: () => this.#toggle(tile) }),
      files.length > 1 && h("span.badge.copies", `${files.length} copies`),
      button("Zoom", () => zoom(files[0]), { className: "zoom", tabIndex: -1 }),
      h("figcaption"),
    );
    this.#caption(tile);
    return tile;
  }

  #caption(tile, decided) {
    const choice = (key, text, act) => button([h("kbd", key), text], act, { tabIndex: -1 });
    fill(
      tile.querySelector("figcaption"),
      decided ? h("b", name(decided)) : tile.others.map((label, at) => choice(`${at + 1}`, name(label), () => this.#apply([tile], { label }))),
      choice("L", "Another class…", () => this.#choose([tile])),
    );
  }

  async #choose(chosen) {
    const label = await chooseClass(this.classes());
    if (label) await this.#apply(chosen, { label });
  }

  #leaveOut(chosen) {
    return this.#apply(chosen, { left_out: !this.areLeftOut });
  }

  async #apply(chosen, action) {
    const files = chosen.flatMap((tile) => tile.files);
    const before = chosen.map((tile) => tile.isDone);
    const only_unlabelled = chosen.every((tile) => tile.isGuess && !tile.isDone);
    chosen.forEach((tile) => (tile.isDone = true)); // at once, so that accepting the group passes them by
    const changed = await decide({ files, only_unlabelled, left_out: false, ...action }).catch((error) => {
      chosen.forEach((tile, at) => (tile.isDone = before[at]));
      throw error;
    });
    if (changed < files.length) say("That was labelled in another tab, and stayed so. Choose again to change it.");
    for (const tile of chosen) {
      tile.classList.add("done");
      this.#caption(tile, changed ? (action.label ?? (action.left_out ? "Left out" : "Put back")) : "Labelled in another tab");
    }
    this.isTouched = true;
    this.#deselect();
    await this.changed();
  }

  #toggle(tile) {
    tile.classList.toggle("selected");
    this.isTouched = true;
    this.#showBar();
  }

  #deselect() {
    selected().forEach((tile) => tile.classList.remove("selected"));
    this.#showBar();
  }

  #showBar() {
    const chosen = selected();
    fill(
      this.bar,
      chosen.length > 0 && [
        mainButton(`Label ${counted(chosen.length, "photo")}…`, () => this.#choose(chosen)),
        button(this.areLeftOut ? "Put back" : "Leave out", () => this.#leaveOut(chosen)),
      ],
      button("Undo", this.undo),
    );
  }

  #move(tile, key) {
    const every = tiles();
    const [at, step] = [every.indexOf(tile), /Right|Down/.test(key) ? 1 : -1];
    const onward = step > 0 ? every.slice(at + 1) : every.slice(0, Math.max(at, 0)).reverse();
    const inColumn = (each) => each.offsetLeft === tile?.offsetLeft;
    (/Up|Down/.test(key) ? (onward.find(inColumn) ?? onward[0]) : onward[0])?.focus();
  }

  #onKey(event) {
    if (event.altKey || event.target.closest("input, select, textarea, dialog")) return;
    const [key, tile] = [event.key.toLowerCase(), event.target.closest(".tile")];
    const chosen = selected().length ? selected() : tile ? [tile] : [];
    const acts =
      event.ctrlKey || event.metaKey
        ? { z: this.undo }
        : {
            u: this.undo,
            escape: () => this.#deselect(),
            a: () => (tile?.closest(".group") ?? document).querySelector("[name=accept]")?.click(),
            ...(chosen.length && { l: () => this.#choose(chosen), x: () => this.#leaveOut(chosen) }),
            ...(tile && { z: () => zoom(tile.files[0]), " ": () => this.#toggle(tile) }),
            ...Object.fromEntries((tile?.others ?? []).map((label, at) => [at + 1, () => this.#apply(chosen, { label })])),
          };
    const act = key.startsWith("arrow") ? () => this.#move(tile, event.key) : acts[key];
    // A held key would accept group after group, unseen.
    if (act && (!event.repeat || key.startsWith("arrow"))) handler(act)(event);
  }
}
