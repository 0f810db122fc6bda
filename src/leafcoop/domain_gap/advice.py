"""What to do about a gap, in words for an agronomist. A forecast is worded as the guess that it is."""

from typing import TYPE_CHECKING

from leafcoop.report.cautions import of_problems
from leafcoop.report.wording import ADAPT, EVALUATE, Step, counted, in_100

if TYPE_CHECKING:
    from leafcoop.domain_gap.findings import ClassGap, Gap

ENOUGH_LABELS = 20
"""Photographs of a class. It is the most that docs/transfer-study.md tries, and 5 give much of the gain."""
_MOST_NAMED = 5
_MOSTLY_WRONG = 0.5

_CAUTIONS = {
    "no_common_class": "Check the names of the classes",
    "one_class": "Add a second class to training",
    "shared_photographs": "Remove the photos that are on both sides",
    "thin_class": "Take the forecast for the smallest classes as rough",
    "noise": "Take the figures as rough",
    "classes_withheld": "Some classes have no forecast",
}
_FORECASTS = {
    "untrained": "{0} is not among the training classes, so it cannot be diagnosed.",
    "hard": "{0} will probably be hard: it looks more like the training photos of {1} than like its own.",
    "close": "{0} may be hard: it also looks like the training photos of {1}.",
    "clear": "{0} looks most like its own training photos.",
}


def cautions(gap: "Gap") -> list[Step]:
    found = [*of_problems(gap.problems)]
    if gap.classifier and not gap.classifier.is_useful:
        text = (
            "The forecast says nothing useful about the model that was tested: a guess that looks at no "
            "photo foretells its mistakes as well."
        )
        found.append(Step("Go by the model's real mistakes", text, section="classifier"))
    for kind, title in _CAUTIONS.items():
        if problems := tuple(each for each in gap.problems if each.kind == kind):
            found.append(Step(title, "", problems=problems))
    return found


def steps(gap: "Gap") -> list[Step]:
    if not _in_doubt(gap):
        text = "Each class there looks most like its own training photos, but that is only a forecast."
        return [Step(f"Score the model at {gap.test} before relying on it", text, EVALUATE, "classes")]
    found = []
    if short := [each for each in gap.by_class if each.to_collect]:
        named = [f"{each.name} ({each.to_collect})" for each in short[:_MOST_NAMED]]
        more = f"; and {counted(len(short) - len(named), 'more class', 'more classes')}" * (
            short != short[:_MOST_NAMED]
        )
        wanted = counted(sum(each.to_collect for each in short), "more photo")
        text = (
            f"That makes {ENOUGH_LABELS} of each class, and 5 of each already help. Take a new leaf for "
            f"each photo. In this order: {'; '.join(named)}{more}."
        )
        found.append(Step(f"Collect and label {wanted} at {gap.test}", text, section="classes"))
    text = "" if short else f"It already has {ENOUGH_LABELS} or more of each class, enough to start. "
    text += "This also teaches the model any class that it lacks, and says whether more photos would help."
    return [*found, Step(f"Adjust the model to the labelled photos of {gap.test}", text, ADAPT)]


def forecasts(gap: "Gap") -> list[str]:
    """For the first classes in doubt. Where a model was tested, its own mistakes replace the guess."""
    doubtful = _in_doubt(gap)
    lines = [
        _FORECASTS[each.outlook].format(each.name, each.taken_for) + _mistakes(gap, each)
        for each in doubtful[:_MOST_NAMED]
    ]
    rest = len(doubtful) - len(lines)
    return [*lines, f"The table of classes has {rest} more in doubt."] if rest else lines


def in_lines(gap: "Gap") -> tuple[str, ...]:
    """For `advice` in the JSON."""
    asked = [f"{s.title}. {s.text}" + (f" Run `{s.command}`." if s.command else "") for s in steps(gap)]
    return (*forecasts(gap), *asked)


def _in_doubt(gap: "Gap") -> list["ClassGap"]:
    return [
        each
        for each in gap.by_class
        if each.outlook != "clear" or gap.diagnoses_of(each.name).get(each.name, 1) < _MOSTLY_WRONG
    ]


def _mistakes(gap: "Gap", each: "ClassGap") -> str:
    shares = gap.diagnoses_of(each.name)
    if not shares:
        is_guess = each.outlook == "untrained" and each.taken_for
        return f" It may be taken for {each.taken_for}, which it looks most like." if is_guess else ""
    wrong = max((name for name in shares if name != each.name), key=shares.__getitem__, default=None)
    said = [] if each.outlook == "untrained" else [f"got {in_100(shares.get(each.name, 0))} in 100 right"]
    if wrong and shares[wrong]:
        said.append(f"took {in_100(shares[wrong])} in 100 for {wrong}")
    return f" The model that was tested {', and '.join(said)}." if said else ""
