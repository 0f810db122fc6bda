// Building the page. Text is only ever set as text, so a name cannot become markup.

export function h(tag, ...parts) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  if (parts[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(parts.shift())) {
      if (key.includes("-")) element.setAttribute(key, value);
      else element[key] = value;
    }
  }
  return fill(element, parts);
}

export function fill(element, ...parts) {
  element.replaceChildren(...parts.flat(Infinity).filter((part) => part || part === 0));
  return element;
}

// A name from a user, which may run from right to left.
export const name = (text) => h("bdi", text);
export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const size = (bytes) => (bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`);

// The library's messages put commands in backticks.
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));
export const warnings = (texts) => texts.map((text) => h("p.warning", prose(text)));

let hiding;

export function say(text, isFault = false) {
  const message = Object.assign(fill(document.querySelector("#message"), text), { hidden: false });
  message.classList.toggle("fault", isFault);
  message.onclick = () => (message.hidden = true);
  clearTimeout(hiding);
  hiding = setTimeout(message.onclick, isFault ? 20000 : 4000);
}

// An event handler that shows why it failed, and ignores a second click meanwhile.
export function handler(act) {
  let isBusy = false;
  return async (event) => {
    event?.preventDefault();
    if (isBusy) return;
    isBusy = true;
    document.querySelector("#message.fault")?.toggleAttribute("hidden", true);
    try {
      await act(event);
    } catch (error) {
      say(prose(error.message), true);
    } finally {
      isBusy = false;
    }
  };
}

export const button = (text, act, more = {}) => h("button", { type: "button", onclick: handler(act), ...more }, text);
export const mainButton = (text, act, more = {}) => button(text, act, { className: "main", ...more });
export const submit = (text, more = {}) => h("button.main", more, text);
export const field = (text, control) => h("label.field", text, control);
export const input = (key, more = {}) => h("input", { name: key, dir: "auto", autocomplete: "off", ...more });
export const options = (key, values, shown = (value) => value) =>
  h("select", { name: key }, values.map((value) => h("option", { value }, shown(value))));

export const form = (act, ...parts) =>
  h("form", { onsubmit: handler(({ target }) => act(Object.fromEntries(new FormData(target)), target)) }, parts);

export const checkbox = (key, text, checked) =>
  h("label.choice", h("input", { type: "checkbox", name: key, checked }), h("span", text));

// `answers` are pairs of a value and its words.
export const question = (text, key, answers, chosen) =>
  h(
    "fieldset",
    h("legend", text),
    answers.map(([value, words]) =>
      h("label.choice", h("input", { type: "radio", name: key, value, checked: value === String(chosen ?? "") }), h("span", words)),
    ),
  );

export const table = (headings, rows) =>
  h("div.scroll", h("table", h("thead", h("tr", headings.map((text) => h("th", text)))), h("tbody", rows.map((row) => h("tr", row.map((cell) => h("td", cell)))))));

export const pager = (page, pages, go) =>
  pages > 1 &&
  h(
    "div.row",
    button("Previous", () => go(page - 1), { disabled: page < 1 }),
    `Page ${page + 1} of ${pages}`,
    button("Next", () => go(page + 1), { disabled: page + 1 >= pages }),
  );

// What a job of the server has said, with the latest in view.
export function jobLog(job, doing) {
  if (!job) return null;
  const log = job.lines.length > 0 && h("div.log", { role: "log" }, job.lines.join("\n"));
  if (log) requestAnimationFrame(() => (log.scrollTop = log.scrollHeight));
  return [job.state === "running" && doing && [h("p", doing), h("progress")], log, job.error && warnings([job.error])];
}
