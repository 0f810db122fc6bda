"""The statement that opens a run: how each farm was read, and where that reading is probably wrong."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels
from leafcoop.data.lists import SPLITS, split_named
from leafcoop.errors import LeafcoopError, Problem, naming, printable
from leafcoop.progress import announce, inform

_MOST_CLASSES = 40


def announce_farms(farms: Iterable[Farm], labels: Labels, *, strict: bool = False) -> None:
    """Say each farm's layout, its classes with their counts, and what was left out. Warnings come last.

    If `strict`, a class that is surely a folder of classes or of masks is an error.
    """
    farms = list(farms)
    labels = labels.covering(photo.label for farm in farms for photo in farm.photos if photo.label)
    for farm in farms:
        inform("\n".join(_lines(farm, labels)))
        announce([problem for problem in farm.problems if problem.message.startswith("Skipped")], "  ")
    problems = [problem for farm in farms for problem in farm.problems]
    held = {labels.resolve(p.label) for farm in farms for p in farm.photos if not labels.ignores(p.label)}
    misplaced = _misplaced(farms, labels, held)
    if strict and (sure := [*(each for each in problems if each.kind == "masks_as_class"), *misplaced]):
        raise LeafcoopError(sure[0].message)
    if strict and len(held) < 2 and (nested := [each for each in problems if each.kind == "nested_classes"]):
        raise LeafcoopError(f"All photos are of one class. {nested[0].message}")
    announce(problems + misplaced)


def _lines(farm: Farm, labels: Labels) -> Iterator[str]:
    used = [photo for photo in farm.photos if not labels.ignores(photo.label)]
    read_as = f", read as {' and '.join(farm.layouts)}" if farm.layouts else ""
    yield f"{farm.name}: {len(used):,} photo{'s' * (len(used) != 1)}{read_as}."
    if (splits := Counter[str](photo.split for photo in used)).keys() - {"train"}:
        yield f"  Splits: {_counts(splits)}."
    if classes := _by_class((photo.label for photo in used), labels):
        yield f"  Classes: {_counts(classes)}."
    if ignored := _by_class((photo.label for photo in farm.photos if labels.ignores(photo.label)), labels):
        yield f"  Skipped, as the labels file ignores them: {_counts(ignored)}."


def _by_class(typed: Iterable[str], labels: Labels) -> Counter[str]:
    counts: Counter[str] = Counter()
    for name, count in Counter(filter(None, typed)).items():
        counts[labels.resolve(name) or name] += count
    return counts


def _counts(counts: Counter[str]) -> str:
    more = f" and {len(counts) - _MOST_CLASSES} more" if len(counts) > _MOST_CLASSES else ""
    return ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(_MOST_CLASSES)) + more


def _misplaced(farms: Sequence[Farm], labels: Labels, held: set[str | None]) -> list[Problem]:
    """The first folder that is named for one class and lies in the folder of another that is `held`."""
    for label, folder in (each for farm in farms for each in farm.subfolders):
        outer, inner = labels.resolve(label), labels.resolve(folder.name)
        if outer in held and inner not in (None, outer) and not labels.ignores(label):
            message = (
                f"{folder} is named for the class {inner!r}, but lies inside {label!r}, so its photos count "
                f"as {label!r}. Move it beside the other class folders, or rename it. If {folder.parent} "
                "holds all the classes, give that as the farm."
            )
            return [Problem("misplaced_class", printable(message))]
    return []


def with_note_of_other_splits(farm: Farm) -> Farm:
    """A farm that is only the train split cannot be searched for copies of the photos that are held out."""
    beside = (
        each for each in farm.folder.absolute().parent.glob("*/") if split_named(each.name) in SPLITS[1:]
    )
    if split_named(farm.folder.name) != "train" or (other := min(beside, default=None)) is None:
        return farm
    message = (
        f"{farm.name} lies beside {other.name}/. Any copies of that split's photos are trained on, and "
        f"inflate a score on it. To leave them out, give {other.parent} as the farm."
    )
    return replace(farm, problems=(*farm.problems, Problem("other_splits", printable(message))))


def unshared_classes(found: Mapping[str, set[str]], named: Labels, labels: Labels) -> list[Problem]:
    """Warn of farms that have no class in common with another, unless the labels file has `named` theirs."""
    classes = {farm: labels.resolved(names) for farm, names in found.items() if names}
    holders = Counter(name for names in classes.values() for name in names)
    apart = [
        farm
        for farm, names in classes.items()
        if len(names) > 1 and all(holders[name] == 1 and not named.resolve(name) for name in names)
    ]
    return naming(
        "no_shared_class",
        "If these farms have other names or numbers for the same diseases, join them by --labels. They have "
        "no class in common with any other farm",
        apart if len(classes) > 1 else [],
    )
