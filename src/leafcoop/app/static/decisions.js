// Saving decisions, in order, and taking back this tab's own. Its history outlasts a reload.

import { post } from "./server.js";

const KEY = `undo ${location.pathname}`;
const MOST = 100;
const history = () => JSON.parse(sessionStorage.getItem(KEY) ?? "[]");
const keep = (steps) => sessionStorage.setItem(KEY, JSON.stringify(steps.slice(-MOST)));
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
