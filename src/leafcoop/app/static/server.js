// Requests to the app. Addresses are relative, so each carries the token.

const offline = document.querySelector("#offline");

export const address = (path, query = {}) => `api/${path}?${new URLSearchParams(query)}`;

async function request(url, init) {
  let response, answer;
  try {
    response = await fetch(url, init);
    answer = await response.text();
  } catch {
    response = null;
  }
  // An app that was started again has another token.
  offline.hidden = Boolean(response) && response.status !== 403;
  if (!offline.hidden) throw new Error("That was not done, as the app has stopped.");
  if (response.status >= 500) throw new Error("leafcoop met a fault of its own. Its window says more.");
  if (!response.ok) throw new Error(JSON.parse(answer).detail);
  return JSON.parse(answer);
}

export const get = (path, query) => request(address(path, query));
export const upload = (path, query, file) => request(address(path, query), { method: "POST", body: file });
export const post = (path, body = {}) =>
  request(address(path), { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

// Calls `show` with each answer that differs from the last, until the page is left. Returns a way to ask now.
export async function watch(path, query, signal, show) {
  let last, asked = 0;
  const refresh = async () => {
    const turn = ++asked;
    const answer = await get(path, query());
    if (turn === asked && !signal.aborted && last !== (last = JSON.stringify(answer))) show(answer);
  };
  await refresh();
  const again = () => setTimeout(() => signal.aborted || refresh().catch(() => {}).then(again), 1000);
  again();
  return refresh;
}
