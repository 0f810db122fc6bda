"""Whatever makes a training run's model or figures unreliable, the gravest first."""

from collections.abc import Iterable, Iterator

from leafcoop.errors import Problem
from leafcoop.model.doubts import DISAGREE
from leafcoop.report.findings import SWAMPED, Findings
from leafcoop.report.wording import Step, counted, in_100, listed

_DESCRIPTIONS_ALONE = "descriptions_alone"
_NOISE = SWAMPED, _DESCRIPTIONS_ALONE
_CLASHES = "similar_labels", "no_shared_class"
_MOST_DOUBTS = 12
_FEW_SCORED = 50
_SHARED_PHOTOGRAPHS = 0.05
"""Of a farm's own. A stray copy or two changes no score."""
_COPIES_SHIFT = 0.03

_BY_KIND = {
    ("nested_classes", "misplaced_class", "doubtful_classes", "classes_with_masks", "masks_as_class"): (
        "Check how the folders were read",
        "Some folders that were taken for classes may not be classes. If so, the figures here mean little.",
    ),
    _CLASHES: (
        "Agree on the names of the classes",
        "Farms seem to call one disease by different names. Each name counts as a disease of its own, so "
        "the figures here mislead. Join the names, and run this again.",
    ),
    ("unnamed_classes",): (
        "Name the classes of the masks",
        "Unless the healthy leaf is named, there is no severity, here or in a diagnosis. For colours, put "
        'lines such as leaf = "#00b000" under [masks] in a file given with --labels. Then train again.',
    ),
    ("numbered_classes", "list_against_folders", "doubtful_labels"): (
        "Check the lists of labels",
        "Some labels may not have been read as they were meant, and the figures take them as true.",
    ),
    ("maybe_turned", "only_background", "classes_left_out", "filled_boxes", "no_background"): (
        "Check the masks",
        "Some masks may not have been read as they were drawn, and the figures take them as true.",
    ),
    ("inflated_score",): (
        "Expect less than these scores",
        "Some photos were scored by a model that had seen almost the same picture.",
    ),
}


def cautions(findings: Findings) -> list[Step]:
    return [
        *_of_model(findings),
        *of_problems(findings.problems),
        *_of_labels(findings),
        *_of_copies(findings),
        *_of_scoring(findings),
    ]


def of_problems(problems: Iterable[Problem]) -> Iterator[Step]:
    """For those notes on reading the photos that put every figure in doubt."""
    problems = list(problems)
    for kinds, (title, text) in _BY_KIND.items():
        if found := tuple(each for each in problems if each.kind in kinds):
            yield Step(title, text, problems=found)


def doubts_labels(findings: Findings) -> bool:
    """Then a class may score badly for its name, and more photos of it would not help."""
    return any(each.kind in _CLASHES for each in findings.problems) or any(_of_labels(findings))


def cures_for_noise(findings: Findings) -> str:
    more = "photos"
    if findings.privacy.unit == "farm":
        more = "farms, or hide single photos in place of whole farms (--unit photo)"
    return f"Train with more {more}, or with less noise (a higher --epsilon), which protects less."


def _of_model(findings: Findings) -> Iterator[Step]:
    kinds = {each.kind for each in findings.warnings}
    others = tuple(each for each in findings.warnings if each.kind not in _NOISE)
    noise = "Noise was added for privacy. The noise has swamped what the photos tell, so the model answers"
    if findings.unfit:
        text = f"{noise} “unsure” to every photo." if SWAMPED in kinds else "Do not diagnose with it."
        cure = f" {cures_for_noise(findings)}" if findings.privacy.epsilon else ""
        yield Step("This model is not fit for use", text + cure, problems=others)
    elif _DESCRIPTIONS_ALONE in kinds:
        text = f"{noise} from the classes' descriptions alone. {cures_for_noise(findings)}"
        yield Step("This model has learnt nothing from the photos", text, problems=others)
    elif others:
        yield Step("Training went wrong", "The model can be used, but train it again.", problems=others)


def _of_labels(findings: Findings) -> Iterator[Step]:
    for doubt in [each for each in findings.doubts if each.kind == DISAGREE][:_MOST_DOUBTS]:
        text = "The other farms' photos suggest other names for its classes. Either side may be wrong."
        yield Step(f"Check {doubt.farm}'s labels", text, problems=(doubt.problem,))
    if findings.review and findings.review.labels_disagree:
        found = tuple(each for each in findings.review.problems if each.kind == "labels_disagree")
        yield Step("Have the labels checked", "Wrong labels spoil the model for every farm.", problems=found)


def _of_copies(findings: Findings) -> Iterator[Step]:
    sharing = {
        name: farm
        for name, farm in findings.farms.items()
        if farm.photographs_also_elsewhere > max(1, _SHARED_PHOTOGRAPHS * farm.photographs)
    }
    if sharing:
        shares = [
            f"{farm.photographs_also_elsewhere:,} of {name}'s {farm.photographs:,}"
            for name, farm in sharing.items()
        ]
        yield Step(
            "Find out why farms hold the same photographs",
            f"{listed(shares)} photographs are also at another farm. Such farms are less different than "
            "they seem, so their scores do not confirm each other.",
            section="copies",
        )
    scores = findings.subject_scores
    if scores and abs(scores.accuracy - scores.photograph_accuracy) >= _COPIES_SHIFT:
        yield Step(
            "Go by photographs, not files",
            f"Many files are copies, and the charts and tables count each file. By file the model gets "
            f"{in_100(scores.accuracy)} in 100 right. With each photograph counted once, it gets "
            f"{in_100(scores.photograph_accuracy)}.",
            section="copies",
        )
    if findings.blind and (findings.shared or findings.masks):
        yield Step(
            "Ask whether farms have passed photos to each other",
            "The farms' photos were not compared. If two farms hold the same photograph, that would inflate "
            "these scores, above all the one for a new farm.",
        )


def _of_scoring(findings: Findings) -> Iterator[Step]:
    scores, masks = findings.subject.saved, findings.subject.masks
    scored = scores.photographs if scores else masks.photos if masks else None
    if scored is not None and scored < _FEW_SCORED:
        text = f"Only {counted(scored, 'photograph')} could be scored, so other photos may score differently."
        yield Step("Take the scores as rough", text, section="method")
    if findings.described_only:
        yield Step(
            "Distrust the classes that are known by description alone",
            f"No farm has photos of {listed(findings.described_only, 30)}. The model can name these, but is "
            "less reliable on them, and no score here tells how much.",
        )
