import { decide, undo } from "./decisions.js";
import { chooseClass, photoAddress, zoom } from "./dialogs.js";
import { button, fill, h, jobLog, mainButton, name, number, pager, prose } from "./dom.js";
import { post, watch } from "./server.js";

const KINDS = {
  likely_wrong_label: ["Doubtful labels", "Each looks like another class. Change the label, or say that it is right."],
  in_two_classes: ["Two labels", "These show one scene under different labels. Give them the same, or leave one out."],
  in_two_splits: ["In training and in the test", "A test on these would flatter the model. Leave all but one out."],
  same_scene: ["The same scene", "These overlap. That does harm only if one is tested on and the other is learnt from."],
  copies: ["Copies", "Copies count once, so they do no harm. You may keep only the best, which is first."],
  dark: ["Too dark", "Leave out those in which you cannot see the disease."],
  blurred: ["Blurred", "Leave out those in which you cannot see the disease."],
  tiny: ["Very small", "Find the originals, or leave them out."],
  unreadable: ["Cannot be opened", "These files are damaged, or are no photos."],
};
const DOUBTFUL = "likely_wrong_label";
const SIDE = 800;

const go = (query) => (location.hash = `review?${new URLSearchParams(query)}`);

export async function review(main, { signal, query }) {
  const page = Number(query.page ?? 0);
  const saving = (action) => () => decide(action).then(refresh);

  function photo({ file, label, decision }, kind, classes) {
    const relabel = async () => {
      const chosen = await chooseClass(classes);
      if (chosen) await saving({ files: [file], label: chosen, checked: DOUBTFUL })();
    };
    const outcome = decision?.left_out ? "Left out" : decision?.checked.includes(kind) && "Checked";
    return h(
      "figure",
      kind !== "unreadable" && h("img", { src: photoAddress(file, SIDE), alt: file, loading: "lazy", onclick: () => zoom(file) }),
      h(
        "figcaption",
        h("p", h("b", name(label || decision?.label || "No label")), " ", outcome && h("span.badge.good", outcome), h("br"), h("small", name(file))),
        h(
          "div.row",
          kind !== "unreadable" && button("Another class…", relabel),
          button(decision?.left_out ? "Put back" : "Leave out", saving({ files: [file], left_out: !decision?.left_out })),
        ),
      ),
    );
  }

  function finding({ photos, suggested }, { kind, classes }) {
    const files = photos.map((each) => each.file);
    const kept = photos.filter((each) => !each.decision?.left_out).map((each) => each.file);
    const shown = photos.map((each) => photo(each, kind, classes));
    return h(
      files.length > 1 ? "div.card.wide" : "div.card",
      files.length > 1 ? h("div.side-by-side", shown) : shown,
      h(
        "div.row",
        suggested && mainButton(["It is ", name(suggested)], saving({ files, label: suggested, checked: DOUBTFUL })),
        files.length > 1 && button("Keep only the first", saving({ files: files.slice(1), left_out: true })),
        kind !== "unreadable" && button(suggested ? "The label is right" : "It is fine", saving({ files: kept, checked: kind })),
      ),
    );
  }

  function show(found) {
    const { job, kinds, kind } = found;
    const isRunning = job?.state === "running";
    const pages = () => pager(page, found.pages, (to) => go({ kind, page: to }));
    fill(
      main,
      h("div.row", h("h1", "Review"), mainButton(kinds ? "Check again" : "Check the photos", () => post("review").then(refresh), { disabled: isRunning })),
      !kinds && h("p", "This looks for doubtful labels, copies and poor photos. What you decide is kept, and is not asked again."),
      job?.state !== "done" && jobLog(job, "Checking the photos."),
      kinds && [
        found.notes.length > 0 && h("details", h("summary", `About the whole folder (${found.notes.length})`), h("ul", found.notes.map((text) => h("li", prose(text))))),
        h(
          "div.row",
          Object.entries(kinds).map(([each, count]) => button(`${KINDS[each][0]} (${number(count)})`, () => go({ kind: each }), { "aria-pressed": each === kind })),
        ),
        h("p", kind ? KINDS[kind][1] : "No photo needs a look."),
        pages(),
        h("div.side-by-side", found.cases.map((each) => finding(each, found))),
        pages(),
        h("div.row.bar", button("Undo", () => undo().then(refresh))),
      ],
    );
  }

  const refresh = await watch("review", () => ({ kind: query.kind ?? "", page }), signal, show);
}
