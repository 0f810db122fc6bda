"""What a run must say of the model that it ends with, and the cure."""

from leafcoop.errors import Problem
from leafcoop.federation.notes import Notes
from leafcoop.federation.plan import Context
from leafcoop.report.collapse import fell_far, near_chance
from leafcoop.report.findings import COLLAPSED, SWAMPED, Findings

CHECK_LABELS = "Check the labels (leafcoop audit), or add photos."
_FALLBACK = "descriptions_alone", "from the classes' descriptions alone"
_STRAY_PIXELS = Problem(
    "no_least_severity",
    "This model calls any stray pixel a disease, because an earlier leafcoop began the run or took part "
    "in it. Upgrade the hub and every farm, then train again.",
)


def model_warnings(findings: Findings, notes: Notes, context: Context) -> list[Problem]:
    return [
        *_of_training(findings, notes, context),
        *([_STRAY_PIXELS] if findings.least_severity == 0 else []),
    ]


def _of_training(findings: Findings, notes: Notes, context: Context) -> list[Problem]:
    if notes.swamped:
        unit = "more farms, or --unit photo" if findings.privacy.unit == "farm" else "more photographs"
        kind, answer = _FALLBACK if context.plan.prior else (SWAMPED, "unsure to every photo")
        message = (
            f"At ε = {findings.privacy.epsilon:g} the noise has swamped what the photos tell, so this model "
            f"answers {answer}. It takes a higher --epsilon, or {unit}."
        )
        return [Problem(kind, message)]
    rate, adam = context.recipe.rate, context.recipe.optimiser == "adam"
    lower = f"Lower --lr from {rate:g}{', with --optimiser adam --cosine --augment' if adam else ''}."
    found = _of_rounds(notes, findings.measure, lower)
    if not context.uses_sgd:
        return near_chance(findings, CHECK_LABELS)
    if found or (findings.curve and findings.curve[-1].loss > findings.curve[0].loss):
        return [*near_chance(findings, lower), *found]
    cure = f"Try more --rounds, another --lr than {rate:g}, or --method oneshot. {CHECK_LABELS}"
    return near_chance(findings, cure)


def _of_rounds(notes: Notes, measure: str, cure: str) -> list[Problem]:
    if notes.trained is None or not notes.scores:
        return []
    kept = (
        f"Round {notes.kept} was kept." if notes.kept else "The start was kept, so the rounds added nothing."
    )
    if notes.diverged:
        when = f"after round {notes.trained}" if notes.trained else "in the first round"
        return [Problem("diverged", f"Training diverged {when}. {kept} {cure}")]
    best = max(notes.scores, key=lambda number: notes.scores[number])
    high, last = notes.scores[best], notes.scores.get(notes.trained, 0)
    if not fell_far(high, last, notes.photographs):
        return []
    when = f"after round {best}" if best else "at the start"
    fall = (
        f"Training made the model worse: its validation {measure} fell from {high:.0%} {when} to {last:.0%}."
    )
    if notes.chosen:
        return [Problem("training_worsened", f"{fall} {kept} {cure}")]
    return [Problem(COLLAPSED, f"{fall} Do not use it. {cure} Without --last-round, the best round is kept.")]
