"""What a run says of the masks once they are read, before any training."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from leafcoop.data.labels import Labels, likely_same
from leafcoop.data.masks import background_of
from leafcoop.data.masks.legends import ORIENTATION_FILE
from leafcoop.data.masks.reading import classes_left_out
from leafcoop.data.masks.source import MaskSource
from leafcoop.errors import Problem, counted, naming, printable
from leafcoop.model.mask_scores import leaf_and_stress
from leafcoop.progress import inform
from leafcoop.sums import Array

_UNNAMED = re.compile("class [0-9]+|colour [0-9a-f]{6}")


@dataclass
class _FarmMasks:
    photos: Counter[str] = field(default_factory=Counter)
    """How many show each class."""
    partly_ignored: int = 0
    maybe_turned: dict[bool, list[Path]] = field(default_factory=lambda: defaultdict(list))
    """By whether their masks were taken to be upright."""


class MaskStatement:
    """It only speaks, and changes no data."""

    def __init__(self, labels: Labels, classes: Sequence[str]) -> None:
        self._labels, self._classes = labels, classes
        self._farms: dict[Path, _FarmMasks] = defaultdict(_FarmMasks)
        self._legends = {id(labels): labels}
        background = background_of(classes)
        self._marked = [name for at, name in enumerate(classes) if at != background]

    def add(self, photo: Path, source: MaskSource, areas: Array, ignored: bool, maybe_turned: bool) -> None:
        """`areas` is each class's pixels in the photo's mask."""
        farm = self._farms[source.farm]
        farm.photos.update(name for name, area in zip(self._classes, areas, strict=True) if area)
        farm.partly_ignored += ignored
        self._legends[id(source.legend)] = source.legend
        if maybe_turned:
            farm.maybe_turned[source.drawn_on.upright].append(photo)

    def say(self) -> None:
        for name, farm in self._by_name().items():
            counts = [f"{each} {farm.photos[each]:,}" for each in self._classes if farm.photos[each]]
            counts += [f"ignored pixels {farm.partly_ignored:,}"] if farm.partly_ignored else []
            inform(f"{name}: photos that show {', '.join(counts)}")
        leaf, stress = ([self._classes[at] for at in role] for role in leaf_and_stress(self._classes))
        if leaf and stress and self._farms:
            inform(f"Severity is the area of {' + '.join(stress)} over that of {' + '.join(leaf + stress)}.")

    def warnings(self) -> list[Problem]:
        shown = {
            name: [each for each, _ in farm.photos.most_common() if each in self._marked]
            for name, farm in self._by_name().items()
        }
        unnamed = sorted({each for own in shown.values() for each in own if _UNNAMED.fullmatch(each)})
        return [
            *self._left_out(),
            *(_sharing_nothing(shown) or likely_same(shown)),
            *naming("only_background", "Farms whose masks show only the background", _empty(shown)),
            *naming(
                "unnamed_classes",
                "Classes that no labels file names. Check that every farm means the same by them",
                unnamed,
            ),
            *(problem for path, farm in self._farms.items() for problem in _maybe_turned(path, farm)),
        ]

    def _by_name(self) -> dict[str, _FarmMasks]:
        """A farm is called by its folder, and by those above if that is not enough to tell it apart."""
        # Not resolve(): a link called `north` is the farm north, wherever it leads.
        parts = {path: Path(os.path.abspath(path)).parts for path in self._farms}  # noqa: PTH100
        names = {}
        for path, own in parts.items():
            endings = (own[-count:] for count in range(1, len(own)))
            others = [each for each in parts.values() if each != own]
            ending = next((end for end in endings if all(each[-len(end) :] != end for each in others)), own)
            names[printable("/".join(ending))] = self._farms[path]
        return names

    def _left_out(self) -> list[Problem]:
        """Classes that a hub's labels, those given with noise, or a model do not have."""
        found = (classes_left_out(each, self._labels, self._classes) for each in self._legends.values())
        names = sorted({name for own in found for name in own if background_of([name], ground=False) is None})
        if not names or not self._marked:
            return []
        message = (
            f"The pixels of {', '.join(names)} are ignored, since the classes here are "
            f"{', '.join(self._classes)}. If one of those is meant, "
        ) + _how_to_join(self._marked[0], names[:1])
        return [Problem("classes_left_out", message)]


def _empty(shown: Mapping[str, Collection[str]]) -> list[str]:
    return [farm for farm, classes in shown.items() if not classes]


def _sharing_nothing(shown: Mapping[str, Sequence[str]]) -> list[Problem]:
    """`shown` is each farm's classes without the background, the commonest first."""
    groups: list[list[str]] = []
    for farm in (farm for farm in shown if shown[farm]):
        joined = [group for group in groups if any({*shown[farm]} & {*shown[other]} for other in group)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(other for group in joined for other in group), farm])
    if not groups[1:]:
        return []
    held = (", ".join(dict.fromkeys(name for farm in group for name in shown[farm])) for group in groups)
    sides = "; ".join(f"{', '.join(group)}: {names}" for group, names in zip(groups, held, strict=True))
    first, *others = sorted(
        (shown[group[0]][0] for group in groups), key=lambda n: bool(_UNNAMED.fullmatch(n))
    )
    message = (
        f"These farms share no class but the background ({sides}). If they have marked the same thing, "
        + _how_to_join(first, others)
    )
    return [Problem("no_shared_class", message)]


def _how_to_join(name: str, others: Sequence[str]) -> str:
    line = " = ".join(json.dumps(part, ensure_ascii=False) for part in (name, others))
    return f"put a line such as this under [labels] in a file given with --labels:\n{line}"


def _maybe_turned(folder: Path, farm: _FarmMasks) -> list[Problem]:
    problems = []
    for upright, photos in farm.maybe_turned.items():
        what = (
            "Masks may be turned against their photos, which the camera stored on their side, upside down "
            f"or mirrored. They are read as drawn on the {'upright photo' if upright else 'stored pixels'}. "
            f"Save {printable(folder / ORIENTATION_FILE)} with the one word upright if they were drawn on "
            "the photo as a viewer shows it, as in most tools, or with the word stored if not. The photos"
        )
        problems += counted("maybe_turned", what, photos)
    return problems
