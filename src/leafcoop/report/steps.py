"""What to do with a trained model. It reads only the findings, so it gives away nothing that they do not."""

from collections.abc import Iterator

from leafcoop.model.mask_scores import MaskScores
from leafcoop.model.scores import Scores
from leafcoop.report.cautions import cures_for_noise, doubts_labels
from leafcoop.report.findings import FarmFindings, Findings
from leafcoop.report.protection import protection_of
from leafcoop.report.wording import ADAPT, EVALUATE, Step, counted, in_100, listed, percent
from leafcoop.tasks import task_named

_WEAK_RECALL = 0.7
_WEAK_OVERLAP = 0.5
_MOST_FARMS = 6
_AT_MEMBERS = "at the farms that it learnt from"
_BY_VERDICT = {
    "better": "Publish this model",
    "worse": "Keep the published model",
    "unclear": "Publish this model only if it adds a class or a farm that you need",
}


def next_steps(findings: Findings) -> list[Step]:
    """Of a model that is unfit, the cautions say what to do. A farm's personal model may still serve."""
    if findings.unfit:
        return [*_choice(findings, "personal")] if findings.own_report_of else []
    return [
        *_publishing(findings),
        *_verdict(findings),
        *_choice(findings, "shared"),
        *_choice(findings, "personal"),
        *_collecting(findings),
        *_elsewhere(findings),
        *_passing_on(findings),
    ]


def _publishing(findings: Findings) -> Iterator[Step]:
    review = findings.review
    if review and review.verdict:
        result, command = review.verdict.result, "leafcoop hub publish HUB MODEL"
        title = _BY_VERDICT[result] if review.is_held_out else "Compare the two models on new photos"
        if not review.is_held_out:
            command = "leafcoop compare PUBLISHED MODEL --on PHOTOS"
        yield Step(title, review.comparison or "", "" if title == _BY_VERDICT["worse"] else command)


def _verdict(findings: Findings) -> Iterator[Step]:
    own, where = findings.own_report_of, "at this farm" if findings.own_report_of else _AT_MEMBERS
    if masks := findings.subject.masks:
        yield _of_masks(findings, masks, where)
    elif scores := findings.subject_scores:
        yield _of_scores(findings, scores, where)
    elif estimate := findings.estimate:
        low, high = map(in_100, estimate.interval)
        errs = " That errs high, as it learnt from the same photos." * (findings.privacy.unit == "farm")
        yield Step(
            "Have someone confirm a diagnosis before acting on it",
            f"The saved model names the right class for about {in_100(estimate.accuracy)} in 100 "
            f"photographs {_AT_MEMBERS}, probably between {low} and {high}.{errs} "
            f"A random guess among {counted(len(findings.classes), 'class', 'classes')} would get "
            f"{in_100(1 / len(findings.classes))}.",
            section="" if own else "estimate",
        )
    else:
        text = "This run has no score for it, so it may be no better than guessing. Use labelled photos."
        yield Step("Score the model before anyone relies on it", text, EVALUATE)


def _of_scores(findings: Findings, scores: Scores, where: str) -> Step:
    low, high = map(in_100, scores.intervals["photograph_accuracy"])
    text = (
        f"The saved model names the right class for about {in_100(scores.photograph_accuracy)} in 100 "
        f"new photographs {where}, probably between {low} and {high}."
    )
    by_farm = {name: own for name, farm in findings.farms.items() if (own := farm.saved)}
    if len(by_farm) > 1:
        worst = min(by_farm, key=lambda name: by_farm[name].photograph_accuracy)
        if (least := in_100(by_farm[worst].photograph_accuracy)) < in_100(scores.photograph_accuracy):
            text += f" It does worst at {worst}, with {least}."
    section = "farms" if findings.own_report_of else "gain"
    return Step("Have someone confirm a diagnosis before acting on it", text, section=section)


def _of_masks(findings: Findings, masks: MaskScores, where: str) -> Step:
    title, said = "Look at the model's outlines before relying on its areas", []
    if masks.marked:
        name = masks.marked[0]
        said.append(
            f"On new photos {where}, the saved model and the farm's masks agree on "
            f"{percent(masks.iou[name])} of the area that either marks as {name}."
        )
        by_farm = {n: f.masks.iou[name] for n, f in findings.farms.items() if f.masks and name in f.masks.iou}
        if len(by_farm) > 1:
            worst = min(by_farm, key=by_farm.__getitem__)
            said.append(f"It does worst at {worst}, with {percent(by_farm[worst])}.")
        if masks.iou[name] < _WEAK_OVERLAP:
            title = f"Outline more photos of {name}, and train again"
    if masks.severity_in_words:
        said.append(masks.severity_in_words)
    return Step(title, " ".join(said), section="overlap")


def _choice(findings: Findings, use: str) -> Iterator[Step]:
    farms = {name: farm for name, farm in findings.farms.items() if farm.advice and farm.advice.use == use}
    if not farms:
        return
    title = f"Use the {use} model at {listed([*farms], 20)}"
    if use == "shared":
        place = "It is in the folder “model”, beside this page." if findings.own_report_of else ""
        text = f"{place or 'That is the saved one.'} Adjusting it to the farm's own photos did not help."
        yield Step(title, text, section="farms")
        return
    text = "That is the shared model, adjusted to one farm's photos."
    if len(farms) <= _MOST_FARMS and (gains := [*filter(None, map(_gain, farms, farms.values()))]):
        text += f" In 100 photographs it gets right {'; '.join(gains)}."
    if findings.own_report_of:
        yield Step(title, f"{text} It is in the folder “personal”, beside this page.", section="farms")
    else:
        yield Step(
            title, f"{text} This run did not save it: make it from that farm's photos.", ADAPT, "farms"
        )


def _gain(name: str, farm: FarmFindings) -> str | None:
    if not farm.personal:
        return None
    against = f" (shared: {in_100(farm.shared.photograph_accuracy)})" if farm.shared else ""
    return f"{in_100(farm.personal.photograph_accuracy)} at {name}{against}"


def _collecting(findings: Findings) -> Iterator[Step]:
    scores = findings.subject_scores
    recalls = (
        {name: each.recall for name, each in scores.classes.items()}
        if scores and not doubts_labels(findings)
        else {}
    )
    if weak := sorted((name for name in recalls if recalls[name] < _WEAK_RECALL), key=recalls.__getitem__):
        yield Step(
            f"Collect more photos of {listed(weak, 5)}",
            f"The model misses {'these' if weak[1:] else 'it'} most. It recognises "
            f"{in_100(recalls[weak[0]])} in 100 photos of {weak[0]}. Check the labels too.",
            section="" if findings.own_report_of else "classes",
        )
    if findings.privacy.epsilon and not findings.own_report_of:
        yield Step(
            "For a more accurate model, add photos or accept less privacy",
            "Random noise was added to hide the photos, and noise costs accuracy. This run cannot tell how "
            f"much. {cures_for_noise(findings)}",
        )


def _elsewhere(findings: Findings) -> Iterator[Step]:
    if findings.own_report_of:
        return
    if not (task_named(findings.task).per_photo and (findings.shared or findings.privacy.epsilon)):
        text = "With other fields, light and cameras it can do much worse."
        yield Step("At a new farm, score the model on that farm's photos first", text, EVALUATE)
        return
    text, left_out = "There it can do much worse.", findings.review and findings.review.left_out
    if worst := findings.worst_left_out:
        name, scores = worst
        text = (
            f"Trained without a farm, it got {in_100(scores.accuracy)} in 100 right at the worst, {name}. "
            "A new farm may be below that."
        )
    elif left_out:
        text = (
            f"Trained without a farm, it got {in_100(left_out.excluded)} in 100 right there on average. "
            "The worst farm may be far below that."
        )
    text += " Label at least 5 photos of each class there, and adjust the model to them."
    section = "members" if findings.shared else ""
    yield Step("At a new farm, do not use the model as it is", text, ADAPT, section)


def _passing_on(findings: Findings) -> Iterator[Step]:
    if findings.own_report_of:
        return
    if protection := protection_of(findings.privacy):
        title = f"Before passing the model on, know that its privacy protection is {protection.strength}"
        yield Step(title, str(protection), section="privacy")
        return
    if findings.shared and not findings.farms:
        text = "It says whether that farm should use this model or a personal one. The hub cannot see that."
        yield Step("Ask each farm to open its own report", text)
    held = "shows photos and names files" if findings.samples else "names farms and files"
    yield Step(
        "Give the model only to people whom the farms trust",
        "No noise was added to hide the photos, so whoever has it may be able to tell whether a given "
        "photo was used." + f" This report {held}." * bool(findings.farms),
        section="privacy",
    )
