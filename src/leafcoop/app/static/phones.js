// The part of Membership in which a member sponsors phones.
import { confirmed, dialog } from "./dialogs.js";
import { button, field, fill, form, h, handler, input, name, table, warnings, when } from "./dom.js";
import { get, post } from "./server.js";

const STANDINGS = { invited: "Has not scanned its code", expired: "Its code is out of date", enrolled: "Enrolled", revoked: "Revoked" };

export function phones() {
  const list = h("div");
  const revoke = (phone) => async () => {
    const question = `Take ${phone.name} out of every later run? The next run may show the hub that phone's sums. If too few phones are left, theirs are not used either.`;
    if (await confirmed(question, "Revoke it")) await post("membership/phones/revoke", { name: phone.name }).then(refresh);
  };
  const row = (phone) => [
    phone.name,
    STANDINGS[phone.standing] ?? "",
    phone.uploaded ? when(phone.uploaded) : "",
    phone.use,
    phone.standing === "revoked" ? "" : button("Revoke…", revoke(phone)),
  ];
  async function refresh() {
    const found = await get("membership/phones");
    fill(list, warnings(found.notes), found.phones.length > 0 && table(["Phone", "", "Last sent", "Its photos", ""], found.phones.map(row)));
  }
  async function invite(given, element) {
    const { picture, link, notes } = await post("membership/phones", given);
    element.reset();
    await dialog("dialog", (end) => [
      h("p", "Scan this with the camera of ", h("b", name(given.name)), ". It works once, for 7 days, so show it to nobody else."),
      warnings(notes),
      h("p", h("img", { src: `data:image/png;base64,${picture}`, alt: "The phone's code", width: 360 })),
      field("Or send its link privately", input("link", { value: link, readOnly: true })),
      button("Close", () => end()),
    ]);
    await refresh();
  }
  handler(refresh)();
  return h(
    "section",
    h("h2", "Phones"),
    h("p", "A grower with only a phone takes part through this computer, which never sees the phone's photos or sums."),
    list,
    form(invite, h("div.row.ends", field("Whose phone", input("name", { required: true, maxLength: 64 })), h("button", "Make a code"))),
  );
}
