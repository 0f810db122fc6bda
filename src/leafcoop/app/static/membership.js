import { dialog } from "./dialogs.js";
import { button, counted, field, fill, form, h, handler, input, jobLog, mainButton, name, prose, question, say, size, submit, table, warnings, when } from "./dom.js";
import { phones } from "./phones.js";
import { changed, questions } from "./policy.js";
import { address, get, post, watch } from "./server.js";

function joining(found, again) {
  const next = h("div");
  const look = async ({ target }) => {
    const [file] = target.files;
    fill(next);
    if (!file) return;
    if (file.size > 2e6) throw new Error("That file is too large to be an invitation.");
    const text = await file.text();
    const offer = await post("membership/invitation", { text });
    fill(
      next,
      h("p", "This is for the farm ", h("b", name(offer.farm)), ", at the hub ", name(offer.hub), `. Nothing has been sent yet. A run would learn from ${counted(offer.photos, "photo")}, and send about ${size(offer.bytes)} of sums.`),
      warnings(offer.notes),
      form(async (given) => post("membership/join", { text, answers: await changed(given) }).then(again), questions(found), submit("Join")),
      h("p.muted", "The farm's keys and models will be kept in ", name(found.home), "."),
    );
  };
  return [field("The invitation that the hub sent you", h("input", { type: "file", onchange: handler(look) })), next];
}

function whatLeft({ status, runs }) {
  const photos = runs.flatMap((each) => each.photos);
  const protection = ({ sums, masked, noised, own_means }) => {
    if (!sums) return "No sums: keys, receipts, or its answers to what the hub asked";
    const seen = own_means ? "of which the hub got this farm's class averages" : masked ? "added to the other farms' unseen" : "which the hub could read";
    return `${counted(sums, "sum")} ${noised ? "with" : "without"} noise, ${seen}`;
  };
  return [
    h("h2", "What has left this farm"),
    h(
      "p",
      h("b", photos.length ? `It has handed over ${photos.join(" and ")}. ` : "No photo has left this computer. "),
      `It has sent ${size(status.bytes_sent)} in all. `,
      runs.some((each) => !each.noised) && "Sums without noise can show whether a given photo was used. When farms join or leave, a model's report says whose sums could be worked out.",
      status.epsilon > 0 && `All its sums had noise, and have used ε = ${status.epsilon.toPrecision(2)} of privacy.`,
    ),
    runs.length > 0 && table(["When", "What", "Size"], runs.map((each) => [when(each.time), protection(each), size(each.bytes)])),
  ];
}

function standing(found, refresh) {
  const { status, job } = found;
  const isOwn = job?.state === "running";
  const connection = (on) => () => post("membership/connection", { on }).then(refresh);
  const state = status.has_left ? "Has left" : status.running || isOwn ? (status.enrolled ? "Taking part" : "Joining") : "Not connected";
  return [
    h(
      "div.row",
      h("h2", name(status.farm), " at ", name(status.hub), " ", h(state === "Taking part" ? "span.badge.good" : "span.badge", state)),
      isOwn ? button("Disconnect", connection(false)) : state === "Not connected" && found.can_connect && mainButton("Connect", connection(true)),
    ),
    isOwn && h("p.muted", "The farm takes part while the app's window is open. You may close this tab."),
    warnings([...found.doubts, ...Object.keys(status.changed_keys).map((each) => `The hub says that ${each} has a new computer. Check its fingerprint with that farm.`)]),
    job?.error ? warnings([job.error]) : status.news && h("p.muted", "Latest: ", prose(status.news)),
    status.provenance && h("p", `It has the model of ${when(status.provenance.date)}. `, found.has_report && h("a", { href: address("membership/report"), target: "_blank" }, "This farm's report")),
    whatLeft(found),
    h("h3", "Fingerprints"),
    h("p", "Read these to the other farms directly, and not through the hub. They show that no farm is invented."),
    table(["Farm", "Fingerprint"], [[`${status.farm} (this one)`, status.fingerprint], ...Object.entries(status.peers).filter(([each]) => each !== status.farm)]),
  ];
}

export async function membership(main, { signal, again }) {
  const found = await get("membership");
  const live = h("section");
  if (!found.status && found.job?.state !== "running") {
    fill(main, h("h1", "Join a co-operative"), h("p", "Farms train one model together. Each sends sums of its photos, and no photo."), jobLog(found.job), joining(found, again));
    return;
  }
  const leave = async () => {
    const how = await dialog("dialog", (end) =>
      form(
        (given) => end(given.how),
        question("Leave for good?", "how", Object.entries(found.words.leaving), found.answers.if_gone),
        h("div.row", button("Stay", () => end()), submit("Leave")),
      ),
    );
    if (!how) return;
    const { notes } = await post("membership/leave", { accept: how === "accept" });
    await dialog("dialog", (end) => [notes.map((text) => h("p", prose(text))), button("Close", () => end())]);
  };
  const save = async (given) => {
    await post("membership/policy", { answers: await changed(given) });
    say("Saved. It holds from the next run.");
  };
  fill(
    main,
    h("h1", "Membership"),
    live,
    found.status?.enrolled && !found.status.has_left && phones(),
    h("section", h("h2", "What this farm agrees to"), form(save, questions(found), submit("Save"))),
    h(
      "section",
      h("h2", "A new disease"),
      form(
        (given, element) => post("membership/propose", given).then(() => (element.reset(), say("The hub has your proposal."))),
        h("div.row.ends", field("A class that the hub's list lacks", input("name", { required: true })), h("button", "Propose it")),
      ),
    ),
    h("details", h("summary", "Leave, or use a new invitation"), h("p", button("Leave the co-operative…", leave)), joining(found, again)),
  );
  const refresh = await watch("membership", () => ({}), signal, (now) =>
    fill(live, now.status ? standing(now, () => refresh()) : [jobLog(now.job, "Joining."), now.job.error && button("Try again", again)]),
  );
}
