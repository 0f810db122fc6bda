"""The statement that opens a run: how each farm was read."""

from collections import Counter
from collections.abc import Iterable

from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels
from leafcoop.progress import announce, inform


def announce_farms(farms: Iterable[Farm], labels: Labels) -> None:
    """Say each farm's layout, its classes with their counts, and what was left out."""
    for farm in farms:
        classes = Counter(labels.resolve(photo.label) or photo.label for photo in farm.photos)
        inform(f"{farm.name}: " + ", ".join(f"{name} {count:,}" for name, count in classes.items()))
        announce(list(farm.problems))
