// Users' text reaches the page only as textContent, here or directly.

export const byId = (id) => document.getElementById(id);

export function element(tag, textContent) {
  return Object.assign(document.createElement(tag), { textContent, dir: "auto" });
}

export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const megabytes = (bytes) => (bytes < 1e6 ? "under 1 MB" : `${Math.round(bytes / 1e6)} MB`);
