"""A folder's photos, with the label that each has now. Only its list of decisions is ever written."""

import os
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from leafcoop.atomic import writing_in
from leafcoop.config import Place
from leafcoop.data.class_folders import names_no_class
from leafcoop.data.decisions import FILE_NAME, UNLISTABLE, Decision, read_decisions, write_decisions
from leafcoop.data.folders import labels_as_laid_out
from leafcoop.data.labels.names import checked_class_name
from leafcoop.errors import LeafcoopError, counted

MAX_PHOTOS = 200_000
_WAIT_SECONDS = 5


class PhotoFolder:
    """A photo is named by its path from the folder, with slashes. Several programs may decide at once."""

    def __init__(self, folder: Place) -> None:
        self.path = Path(folder).absolute()
        laid_out, self.has_masks = labels_as_laid_out(self.path)
        if len(laid_out) > MAX_PHOTOS:
            raise LeafcoopError(f"{folder} has over {MAX_PHOTOS:,} photos. Open a folder inside it.")
        start = len(os.path.join(self.path, ""))  # noqa: PTH118
        named = {str(path)[start:].replace(os.sep, "/"): label for path, label in laid_out.items()}
        odd = [name for name in named if UNLISTABLE.search(name) or name != name.rstrip()]
        self.problems = counted(
            "unlistable_name", "Not shown, as no list can hold their names; rename them", odd
        )
        self._laid_out = {name: named[name] for name in sorted(named.keys() - set(odd))}
        self._placeholders = set(filter(names_no_class, {*named.values()}))
        self.names = list(self._laid_out)
        self._lock = threading.RLock()
        self._stamp: tuple[int, ...] | None = ()
        self._decisions: dict[str, Decision] = {}
        self._labels: dict[str, str] | None = None
        self.decisions()

    def __contains__(self, name: str) -> bool:
        return name in self._laid_out

    def decisions(self) -> Mapping[str, Decision]:
        """As they are on the disk now."""
        with self._lock:
            if (stamp := self._stamp_of_list()) != self._stamp:
                self._decisions, self._stamp, self._labels = read_decisions(self.path), stamp, None
            return self._decisions

    def labels(self) -> Mapping[str, str]:
        """Of the photos that are not left out, as `train` reads them. It is "" where there is none yet."""
        with self._lock:
            decisions = self.decisions()
            if self._labels is None:
                no_labels = self._placeholders - {each.label for each in decisions.values()}
                no_classes, nothing = tuple(name for name in decisions if name.endswith("/")), Decision()
                self._labels = {
                    name: decision.label
                    or ("" if label in no_labels or name.startswith(no_classes) else label)
                    for name, label in self._laid_out.items()
                    if not (decision := decisions.get(name, nothing)).left_out
                }
            return self._labels

    def counts(self) -> Counter[str]:
        return Counter(self.labels().values())

    def decide(
        self, changes: Mapping[str, Decision | None], expected: Mapping[str, Decision | None] | None = None
    ) -> dict[str, Decision | None]:
        """Save these at once, and return what they replace. None takes a decision back.

        With `expected`, nothing is changed unless those decisions still stand.
        """
        checked = {name: self._checked(name, decision) for name, decision in changes.items()}
        with self._lock, writing_in(self.path, _WAIT_SECONDS):
            now = dict(self.decisions())
            if any(now.get(name) != decision for name, decision in (expected or {}).items()):
                raise LeafcoopError(
                    "That was changed again since, perhaps in another tab, so it is left as it is."
                )
            before = {name: now.pop(name, None) for name in checked}
            now |= {name: decision for name, decision in checked.items() if decision}
            write_decisions(self.path, now)
            self._decisions, self._stamp, self._labels = now, self._stamp_of_list(), None
        return before

    def save(self) -> Path:
        """Without a list, even an empty one, other commands take a folder such as `DCIM` for a class."""
        if self._placeholders and not (self.path / FILE_NAME).exists():
            self.decide({})
        return self.path

    def folders_named(self, label: str) -> list[str]:
        """To decide that such a folder is no class, give its name a `Decision()`."""
        parts = (name.split("/")[:-1] for name, own in self._laid_out.items() if own == label)
        return sorted({"/".join(each[: each.index(label) + 1]) + "/" for each in parts if label in each})

    def _checked(self, name: str, decision: Decision | None) -> Decision | None:
        if name not in self and not (name.endswith("/") and any(n.startswith(name) for n in self.names)):
            raise LeafcoopError(f"There is no photo {name} in {self.path}.")
        if decision and not all(kind.isidentifier() for kind in decision.checked):
            raise LeafcoopError("A kind of finding is one word, such as dark.")
        if decision and decision.label and self.has_masks:
            raise LeafcoopError("These photos are labelled by their masks.")
        return (
            replace(decision, label=checked_class_name(decision.label))
            if decision and decision.label
            else decision
        )

    def _stamp_of_list(self) -> tuple[int, ...] | None:
        try:
            status = (self.path / FILE_NAME).stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns
