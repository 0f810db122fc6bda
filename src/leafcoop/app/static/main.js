import { classes } from "./classes.js";
import { diagnose } from "./diagnose.js";
import { field, fill, form, h, input, submit, warnings } from "./dom.js";
import { farms } from "./farms.js";
import { label } from "./label.js";
import { membership } from "./membership.js";
import { models } from "./models.js";
import { outbreaks } from "./outbreaks.js";
import { review } from "./review.js";
import { get, post } from "./server.js";
import { start } from "./start.js";

const PAGES = {
  new: { start },
  hub: { farms, classes, models, outbreaks },
  farm: { label, review, diagnose, outbreaks, classes, membership },
  office: { membership },
};
const NEED_PHOTOS = [label, review];
const titled = (key) => key[0].toUpperCase() + key.slice(1);
let leaving;

const askForPhotos = (main) =>
  fill(
    main,
    h("h1", "Where are the farm's photos?"),
    form((given) => post("photos", given).then(show), field("The folder's whole path", input("folder", { required: true })), submit("Open")),
  );

async function show() {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  const main = h("main");
  document.querySelector("main").replaceWith(main);
  try {
    const app = await get("app");
    const pages = PAGES[app.kind];
    const [asked, query] = location.hash.slice(1).split("?");
    const key = Object.hasOwn(pages, asked) ? asked : Object.keys(pages)[0];
    document.title = `${titled(key)} · leafcoop`;
    fill(document.querySelector("#folder"), app.folder);
    fill(
      document.querySelector("nav"),
      Object.keys(pages).map((each) => h("a", { href: `#${each}`, ...(each === key && { "aria-current": "page" }) }, titled(each))),
    );
    if (!app.has_photos && NEED_PHOTOS.includes(pages[key])) askForPhotos(main);
    else await pages[key](main, { app, signal, query: Object.fromEntries(new URLSearchParams(query)), again: show });
  } catch (error) {
    fill(main, warnings([error.message]));
  }
}

addEventListener("hashchange", show);
show();
