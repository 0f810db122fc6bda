import { confirmed } from "./dialogs.js";
import { button, counted, field, fill, form, h, input, jobLog, mainButton, name, prose, table, warnings, when } from "./dom.js";
import { post, watch } from "./server.js";

const STANDINGS = { invited: "Invited", expired: "Invitation expired", enrolled: "Not connected", revoked: "Shut out", left: "Has left" };

export function serving({ status, jobs }, refresh) {
  const isOwn = jobs.serve?.state === "running";
  const connection = (on) => () => post("hub/connection", { on }).then(refresh);
  return [
    h(
      "div.row",
      h(status.serving ? "span.badge.good" : "span.badge", status.serving ? "Open" : isOwn ? "Opening" : "Closed"),
      h("span", status.serving ? ["Farms can connect at ", name(status.address), isOwn && ", while the app's window is open", "."] : "Farms cannot connect."),
      isOwn ? button("Close the hub", connection(false)) : !status.serving && mainButton("Open the hub", connection(true)),
    ),
    jobs.serve?.error && warnings([jobs.serve.error]),
  ];
}

export async function farms(main, { signal }) {
  const [live, news, said] = [h("div"), h("div"), h("div")];

  async function invite(farm, again) {
    const { invitation, expires } = await post("hub/invite", { name: farm, again });
    const file = URL.createObjectURL(new Blob([invitation], { type: "application/octet-stream" }));
    const link = h("a", { href: file, download: `${farm.trim()}.invite` }, `${farm.trim()}.invite`);
    fill(said, h("p.card", "Send ", link, ` to that farm privately. It works once, until ${when(expires)}.`));
    link.click();
    await refresh();
  }

  function actions({ name: farm, standing, fingerprint }) {
    const again = async () => {
      if (!fingerprint || (await confirmed(`Invite ${farm} on a new computer? Its old one is shut out from now.`, "Invite it again")))
        await invite(farm, Boolean(fingerprint) || standing === "left");
    };
    const revoke = async () => {
      if (!(await confirmed(`Shut ${farm} out? The next model will have none of its photos.`, "Shut it out"))) return;
      const { notes } = await post("hub/revoke", { name: farm });
      fill(said, h("div.card", notes.map((text) => h("p", prose(text)))));
      await refresh();
    };
    return h("div.row", button("Invite again", again), !["revoked", "left"].includes(standing) && button("Shut out", revoke));
  }

  const row = (farm) => [
    [h("b", name(farm.name)), h("br"), h("small", farm.fingerprint)],
    [h(farm.connected ? "span.badge.good" : "span.badge", farm.connected ? "Connected" : STANDINGS[farm.standing]), farm.has_model && h("p.muted", "Has the published model"), farm.left_out && h("p.muted", prose(farm.left_out))],
    actions(farm),
  ];
  fill(
    main,
    h("h1", "Farms"),
    live,
    form(
      (given, element) => invite(given.farm, false).then(() => element.reset()),
      h("div.row.ends", field("A new farm's name", input("farm", { required: true })), h("button.main", "Invite")),
    ),
    said,
    news,
  );
  const refresh = await watch("hub", () => ({}), signal, (found) => {
    fill(
      live,
      serving(found, () => refresh()),
      found.proposals > 0 && h("p.card", h("a", { href: "#classes" }, `${counted(found.proposals, "proposal")} of a class`), " to answer."),
      found.farms.length ? table(["Farm", "Now", ""], found.farms.map(row)) : h("p", "Invite the farms. A run takes at least three."),
    );
    fill(news, jobLog(found.jobs.serve && { ...found.jobs.serve, error: null }));
  });
}
