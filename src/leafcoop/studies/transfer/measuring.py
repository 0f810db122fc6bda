"""One unseen site: the shared model as it is, and adapted with each number of labels."""

from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.model.scores import confusion_counts, score
from leafcoop.studies.transfer.results import SHOTS, Narrow, SiteResult
from leafcoop.sums import Array
from leafcoop.tasks.classification.adaptation import select_for_labelling
from leafcoop.tasks.classification.calibration import UNCALIBRATED
from leafcoop.tasks.classification.domain_shift import adapt_head
from leafcoop.tasks.classification.head import Head
from leafcoop.tasks.classification.lda import Statistics
from leafcoop.tasks.classification.personal import OwnHead, alone

_MOST_NARROW_FARMS = 30


@dataclass(frozen=True)
class _Adapter:
    site: Examples
    shared: Statistics
    members: OwnHead

    def head(self, labelled: Array, loose: Array) -> Head:
        own, features = self.site[labelled], self.site.features[loose]
        return adapt_head(self.members.head, self.shared, self.members.settings, own, features).head


def measure(
    members: Examples, site: Examples, test: Examples | None, classes: int, draws: int
) -> list[SiteResult]:
    """Scored on the site's photos that were given no label, and then on `test`, which nothing learns from.

    Each row is a photograph. Photos of a class that the members lack are among the unlabelled, unscored.
    """
    # By the one law, these are the sums and the head that the members would reach together.
    adapter = _Adapter(site, Statistics.of(members, classes), alone(members, classes, UNCALIBRATED))
    plain, everything = adapter.members.head, np.arange(len(site))
    scored = np.flatnonzero(plain.known[site.labels])
    present = np.unique(site.labels[scored])
    none = everything[:0]

    def accuracies(head: Head, labelled: Array) -> list[float]:
        parts = [site[np.setdiff1d(scored, labelled)], *([] if test is None else [test])]
        return [_accuracy(head, part) for part in parts]

    def with_both(labelled: Array) -> list[float]:
        return accuracies(adapter.head(labelled, np.setdiff1d(everything, labelled)), labelled)

    found: dict[tuple[str, int], list[list[float]]] = {}
    budget = min(2 * len(present), len(scored) // 2)
    for draw in range(draws):
        order = np.random.default_rng(draw).permutation(scored)
        found.setdefault(("at_random", 0), []).append(with_both(order[:budget]))
        for count in SHOTS:
            rows = [order[site.labels[order] == label] for label in present]
            labelled = np.concatenate([each[: min(count, max(len(each) - 1, 1))] for each in rows])
            heads = {
                "alone": alone(site[labelled], classes, UNCALIBRATED).head,
                "labelled": adapter.head(labelled, none),
            }
            for kind, head in heads.items():
                found.setdefault((kind, count), []).append(accuracies(head, labelled))
            found.setdefault(("both", count), []).append(with_both(labelled))
    suggested = with_both(scored[select_for_labelling(site.features[scored], site.features[:0], budget)])
    unlabelled, names = adapter.head(none, everything), [str(at) for at in range(classes)]
    return [
        SiteResult(
            photographs=len(part),
            plain=_accuracy(plain, part),
            unlabelled=_accuracy(unlabelled, part),
            calibration_error=score(
                confusion_counts(part, unlabelled.predict(part.features)), names
            ).calibration_error,
            **{
                kind: {count: [each[at] for each in found[kind, count]] for count in SHOTS}
                for kind in ("alone", "labelled", "both")
            },
            at_random=[each[at] for each in found["at_random", 0]],
            suggested=suggested[at],
            narrow={} if at else {n: _narrow(adapter, present, n) for n in (1, 2) if n <= len(present)},
        )
        for at, part in enumerate([site[scored], *([] if test is None else [test])])
    ]


def _narrow(adapter: _Adapter, present: Array, classes: int) -> Narrow:
    site, plain, adapted = adapter.site, [], []
    for chosen in np.random.default_rng(0).permutation(list(combinations(present, classes)))[
        :_MOST_NARROW_FARMS
    ]:
        rows = np.flatnonzero(np.isin(site.labels, chosen))
        plain.append(_accuracy(adapter.members.head, site[rows]))
        adapted.append(_accuracy(adapter.head(rows[:0], rows), site[rows]))
    worst = float(np.subtract(adapted, plain).min())
    return Narrow(farms=len(plain), plain=fmean(plain), adapted=fmean(adapted), worst_change=worst)


def _accuracy(head: Head, examples: Examples) -> float:
    return float(np.sum(head.predict(examples.features).labels == examples.labels) / max(len(examples), 1))
