// Saving decisions, in order, and taking back this tab's own. Its history outlasts a reload.

import { post } from "./server.js";

const KEY = `undo ${location.pathname}`;
const MOST = 100;
const history = () => JSON.parse(sessionStorage.getItem(KEY) ?? "[]");
const MOST_LETTERS = 2e6; // a browser stores about 5 million

function keep(steps) {
  const text = JSON.stringify(steps.slice(-MOST));
  if (text.length > MOST_LETTERS) keep(steps.slice(Math.ceil(steps.length / 2)));
  else sessionStorage.setItem(KEY, text);
}

let last = Promise.resolve();
const inTurn = (act) => (last = last.then(act, act));

// Resolves to how many files it changed.
export const decide = (action) =>
  inTurn(async () => {
    const step = await post("decide", action);
    const count = Object.keys(step.after).length;
    if (count) keep([...history(), step]);
    return count;
  });

export const undo = () =>
  inTurn(async () => {
    const steps = history();
    const step = steps.pop();
    if (!step) throw new Error("This tab has nothing to undo.");
    keep(steps);
    await post("undo", step);
  });
