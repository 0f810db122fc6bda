// A farm's policy, as questions.

import { checkbox, field, h, input, question } from "./dom.js";
import { get } from "./server.js";

const CONSENTS = {
  share_scores: "Add this farm's scores to the co-operative's report.",
  share_doubts: "Tell the hub this farm's name, if its labels disagree with the other farms'.",
  allow_test_site: "Let the hub measure how this farm's photos differ from the others'. It then gets the average of each class here.",
  allow_photos: "Hand over the photos themselves, if a run asks for them. Usual runs do not.",
  allow_trends: "Add this farm's weekly counts of each disease to the outbreak watch.",
};
const BUDGETS = [
  ["", "No. Take part with noise or without it. Runs without it give the best model."],
  ["10", "Yes, with a limit that allows a few runs (ε = 10 in all)."],
  ["4", "Yes, with a strict limit that allows about one run (ε = 4 in all)."],
];

export function questions({ answers, words, photos }) {
  const budget = String(answers.budget ?? "");
  const budgets = BUDGETS.some(([value]) => value === budget) ? BUDGETS : [...BUDGETS, [budget, `Yes, with the limit ε = ${budget} in all.`]];
  return [
    question("Must every run add noise, so that nobody can tell whether a given photo was used?", "budget", budgets, budget),
    h("p", words.why),
    question("What should this farm do, if its own sums would show?", "on_change", Object.entries(words.on_change), answers.on_change),
    question("And if it ever stops for good without a word, as when its computer is lost?", "if_gone", Object.entries(words.if_gone), answers.if_gone),
    h("fieldset", h("legend", "What else does it agree to?"), Object.entries(CONSENTS).map(([key, text]) => checkbox(key, text, answers[key]))),
    field("For the outbreak watch: its area, by a name that its neighbours use too", input("area", { value: answers.area ?? "" })),
    field("And the folder of its scouting photos", input("scouting", { value: answers.scouting ?? photos })),
  ];
}

// Only what differs from the policy as it is now, so that a default is not written down as a choice.
export async function changed(given) {
  const before = (await get("membership")).answers;
  if ("allow_trends" in given && !(given.area.trim() && given.scouting.trim())) throw new Error("The outbreak watch needs an area and a folder.");
  const now = {
    ...Object.fromEntries(Object.keys(CONSENTS).map((key) => [key, key in given])),
    budget: given.budget ? Number(given.budget) : null,
    area: given.area.trim() || null,
    scouting: ("allow_trends" in given && given.scouting.trim()) || before.scouting,
    on_change: given.on_change,
    if_gone: given.if_gone,
  };
  // Unless it is written, the second of these follows from the first.
  const isDue = (key) => now[key] !== (before[key] ?? null) || (key === "if_gone" && now.on_change !== before.on_change);
  return Object.fromEntries(Object.entries(now).filter(([key]) => isDue(key)));
}
