// What a member phone shows: a sponsor's invitation, what it shares, and the area's alerts.
import { byId, button, element } from "./dom.js";
import { agree, connect, countAnswer, join, readCode, standing } from "./member-sharing.js";
import { localName } from "./names.js";
import { remember, remembered } from "./store.js";
import { explain, language, megabytes, percent, word } from "./words.js";

const ALERT_DAYS = 28;

export function startMember(settings) {
  const section = byId("member");
  const usualPlace = section.nextSibling;
  const news = Object.assign(element("p", ""), { id: "member-news", role: "status" });
  /** As ticked under an invitation. */
  const shares = Object.fromEntries(settings.hub.terms.map(({ kind }) => [kind, true]));
  let queue = Promise.resolve();
  // With a new encoder, the kept photos are read again first.
  const prepared = new Promise((resolve) => document.addEventListener("kept", resolve, { once: true }));

  /** Shows the state that `work` leaves. */
  const act = (work = async () => {}) =>
    work()
      .catch((error) => (news.textContent = error.key === "member_turned_away" ? "" : explain(error)))
      .then(() => (queue = queue.then(show, show)));

  const sync = (now = false) =>
    act(async () => {
      await prepared;
      news.textContent = "";
      const report = (share) => (news.textContent = word("member_sending", { share: percent(share) }));
      await connect(settings, { now, heard: act, report });
      news.textContent = "";
    });

  async function takeCode() {
    const link = location.hash;
    if (!link.startsWith("#join=")) return;
    news.textContent = "";
    history.replaceState(null, "", location.pathname); // or sharing the page would share the code
    await remember("invitation", readCode(link));
  }

  // On an iPhone, a scanned link opens in Safari and never in the page on the Home Screen.
  const pasted = Object.assign(document.createElement("input"), { type: "text", id: "member-link", dir: "ltr", autocomplete: "off" });
  const takePasted = () =>
    act(async () => {
      news.textContent = "";
      await remember("invitation", readCode(pasted.value));
      pasted.value = "";
      window.scrollTo(0, 0);
    });
  const outsider = () => [Object.assign(element("label", word("member_paste")), { htmlFor: pasted.id }), pasted, button("check", "member_use_link", takePasted)];
  pasted.onkeydown = ({ key }) => key === "Enter" && takePasted();

  function invitation(code, member) {
    const answer = (isYes) => async () => {
      await act(async () => {
        if (isYes) await join(code, shares);
        await remember("invitation", undefined);
      });
      if (isYes) await sync(true);
    };
    const buttons = Object.assign(document.createElement("div"), { className: "pair" });
    buttons.append(
      Object.assign(button("check", "member_join", answer(true)), { id: "member-join", className: "main" }),
      button("cross", "member_decline", answer(false)),
    );
    return [
      paragraph("member_invited", code),
      member && !member.isOut && paragraph("member_replaces", member),
      paragraph("member_how", code),
      paragraph("member_among", { count: code.least }),
      ...switches(settings, shares, (changed) => Object.assign(shares, changed)),
      buttons,
    ];
  }

  async function membership(member) {
    if (member.isOut) return [paragraph("member_turned_away"), ...outsider()];
    const found = await standing(settings, member);
    const { rows = 0, others = 0, state } = found.statistics ?? {};
    const isUnsent = Object.values(found).some((each) => each.state === "unsent");
    section.dataset.state = isUnsent ? "unsent" : state;
    return [
      paragraph("member_through", member),
      ...switches(settings, member.shares, (changed) => agree({ ...member.shares, ...changed }).then(() => sync(true))),
      state && state !== "unsent" && paragraph(rows ? `member_${state}` : "member_nothing", { count: rows }),
      others > 0 && paragraph("member_others", { count: others }),
      isUnsent && paragraph("member_unsent"),
      isUnsent && Object.assign(button("send", "member_send", () => sync(true)), { id: "member-send" }),
      paragraph("member_stop", member),
    ];
  }

  async function show() {
    const [code, joining, member] = await Promise.all(["invitation", "joining", "member"].map(remembered));
    section.dataset.state = code ? "invited" : joining ? "joining" : "";
    const parts = code ? invitation(code, member) : joining ? [paragraph("member_joining")] : member ? await membership(member) : outsider();
    section.hidden = false;
    section.replaceChildren(element("h2", word("member_title")), ...parts.filter(Boolean), news);
    section.parentNode.insertBefore(section, code || (!member && news.textContent) ? section.parentNode.firstChild : usualPlace);
    const alerts = member && Date.now() - member.heard < ALERT_DAYS * 24 * 3600e3 ? member.alerts : [];
    byId("alerts").replaceChildren(...alerts.map((alert) => alertOf(settings, alert)));
  }

  document.addEventListener("kept", () => act());
  document.addEventListener("language", () => act());
  document.addEventListener("answered", ({ detail }) => act(() => countAnswer(settings, detail)));
  // An installed page may stay open for weeks.
  document.addEventListener("visibilitychange", () => !document.hidden && navigator.onLine && sync());
  addEventListener("online", () => sync());
  addEventListener("hashchange", () => act(takeCode));
  act(takeCode).then(() => news.textContent || sync());
}

const paragraph = (key, values) => element("p", word(key, values));

function switches(settings, shares, changed) {
  return settings.hub.terms.map(({ kind, classes, features }) => {
    const size = megabytes(4 * (features * (classes.length + (features + 1) / 2)));
    const box = Object.assign(document.createElement("input"), { type: "checkbox", name: kind, checked: shares[kind] ?? false });
    box.onchange = () => changed({ [kind]: box.checked });
    const label = Object.assign(document.createElement("label"), { className: "switch" });
    label.append(box, element("span", word(`member_${kind}`, { size })));
    return label;
  });
}

function alertOf(settings, { label, place, before, after, monday }) {
  const date = new Date(monday).toLocaleDateString(language().code, { dateStyle: "medium", timeZone: "UTC" });
  const box = Object.assign(document.createElement("div"), { className: "alert" });
  box.append(
    element("h2", word("member_alert", { name: localName(settings, label), place })),
    paragraph("member_alert_shares", { before: percent(before), after: percent(after), date }),
  );
  return box;
}
