"""Whether a share has risen by more than chance.

While the shares stay the same, so do the chances of the model's answers, whatever its confusions. So the
answers are tested, by Fisher's exact test, and a 5% chance of error is shared among a place's tests
(Bonferroni). A disease also draws answers to those that look like it, so the corrected share must rise too.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leafcoop.scouting.shares import draw_shares
from leafcoop.sums import Array

_FALSE_ALARMS = 0.05
_SPANS = (1, 3)
"""The latest week shows a sudden rise, and the latest three a slow one."""
_BASELINE_WEEKS = 8
_SURE_OF_SHARE = 0.95


@dataclass(frozen=True)
class Step:
    """One column's rise, from some rows of the counts to later ones."""

    column: int
    before: tuple[int, ...]
    after: tuple[int, ...]


def find_rises(
    weeks: Sequence[int], answers: Array, watched: Array, confusions: Array | None, noise: float = 0
) -> list[tuple[Step, float, float]]:
    """With the corrected shares before and after. `watched` is [class]; the rest are as for the shares."""
    risen = {}
    for step in significant_steps(weeks, answers, answers.sum(axis=1), watched, noise, _FALSE_ALARMS):
        both = np.array([answers[list(rows)].sum(axis=0) for rows in (step.before, step.after)])
        spread = noise * np.sqrt(max(len(step.before), len(step.after)))
        before, after = draw_shares(both, confusions, spread)[..., step.column].T
        if np.mean(after > before) >= _SURE_OF_SHARE:
            risen[step] = float(before.mean()), float(after.mean())
    return [(step, *risen[step]) for step in first_of_each(risen)]


def significant_steps(
    weeks: Sequence[int], counts: Array, photos: Array, watched: Array, noise: float, false_alarms: float
) -> Iterator[Step]:
    """The earliest first. `counts` is [week, column], out of `photos` [week]."""
    pairs = _comparisons(np.asarray(weeks))
    limit = false_alarms / max(len(pairs) * int(watched.sum()), 1)
    for before, after in pairs:
        chances = _chance_of_rise(counts, photos, list(before), list(after), noise)
        yield from (Step(int(at), before, after) for at in np.flatnonzero(watched & (chances < limit)))


def first_of_each(steps: Iterable[Step]) -> Iterator[Step]:
    """A share that stays high stands out for some weeks more, and that is no new rise."""
    latest: dict[int, int] = {}
    for step in steps:
        if step.column not in latest or step.after[0] > latest[step.column] + 1:
            yield step
        latest[step.column] = step.after[-1]


def _comparisons(weeks: Array) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    pairs = []
    for last in weeks:
        for start in (last - span + 1 for span in _SPANS):
            before = np.flatnonzero((weeks < start) & (weeks >= start - _BASELINE_WEEKS))
            after = np.flatnonzero((weeks >= start) & (weeks <= last))
            pairs += [(tuple(before.tolist()), tuple(after.tolist()))] if len(before) else []
    return list(dict.fromkeys(pairs))


def _chance_of_rise(counts: Array, photos: Array, before: list[int], after: list[int], noise: float) -> Array:
    """[column]: the one-sided mid-p value. Noise makes the counts worth fewer photos (Rao and Scott)."""
    from scipy.stats import hypergeom  # slow to import, and a hub's other commands need none

    old, new = photos[before].sum(), photos[after].sum()
    earlier, later = counts[before].sum(axis=0).clip(0, old), counts[after].sum(axis=0).clip(0, new)
    share = ((earlier + later) / (old + new)).clip(0.5 / (old + new + 1), 1 - 0.5 / (old + new + 1))
    sampling = share * (1 - share) * (1 / old + 1 / new)
    # A week's total is the sum of its noised counts, so a large share carries the others' noise too.
    added = noise**2 * (1 + counts.shape[1] * share**2) * (len(before) / old**2 + len(after) / new**2)
    worth = sampling / (sampling + added)
    earlier, later, old, new = (np.rint(each * worth) for each in (earlier, later, old, new))
    drawn = later, np.maximum(old + new, 1), earlier + later, new
    return np.asarray(hypergeom.sf(*drawn) + hypergeom.pmf(*drawn) / 2)
