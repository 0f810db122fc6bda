"""Keeping related photos in one fold, and saying what a score is worth where they are not.

A scene is a photograph with those that overlap it, and with those that Roboflow named after the same photo.
"""

import re
from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from leafcoop.data.augmented.search import Photographs
from leafcoop.data.examples import FOLDS, Examples
from leafcoop.data.folders import Photo
from leafcoop.errors import Problem, counted
from leafcoop.sums import Array, normalised

_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]{8,}")
_SAMPLE = 300
_LEAST_SHARE = 0.05  # of the photos, before unmatched turned ones are worth a warning
_CLASS_NEIGHBOUR = 8  # beyond the usual number of copies
_COMMON_SHARE = 0.45  # the public sets have up to 0.34
_LEAST_AGREEMENT = 0.8
_LEAST_GAIN = 0.05


def scenes_of(found: Photographs, photos: Sequence[Photo]) -> Array:
    """Each row's scene, as the number of one of its photographs."""
    photographs = found.photographs.tolist()
    sets, named = DisjointSet(photographs), dict[object, int]()
    for one, other in found.overlaps:
        sets.merge(photographs[one], photographs[other])
    for photograph, photo in zip(photographs, photos, strict=True):
        # Photos in other folders or classes may have had the same name before they were uploaded.
        if name := _ROBOFLOW.fullmatch(photo.path.stem):
            sets.merge(photograph, named.setdefault((photo.path.parent, photo.label, name[1]), photograph))
    return np.array([sets[photograph] for photograph in photographs])


def fold_units(photographs: Array, scenes: Array) -> Array:
    """What shares a fold: a scene, unless it is more than a fold's share, as the frames of a video may be."""
    firsts = np.unique(photographs, return_index=True)[1]
    fits = np.bincount(scenes[firsts])[scenes] <= max(len(firsts) / FOLDS, 1)
    return np.where(fits, scenes, photographs)


def across_folds(examples: Examples, scenes: Array, filled: Array, cure: str) -> list[Problem]:
    """A warning if a score on these folds is inflated. `filled` marks the pictures that look turned."""
    pairs = np.unique(np.stack([scenes, examples.folds]), axis=1)
    split = np.bincount(pairs[0])[scenes] > 1
    # Where many turned photos have copies, the others probably have some too, edited past recognition.
    versions = np.unique(np.stack([scenes, examples.contents]), axis=1)
    alone = filled & (np.bincount(versions[0])[scenes] == 1)
    if alone.mean() < _LEAST_SHARE or alone.sum() > 0.75 * filled.sum() or np.mean(filled & ~alone) < 0.1:
        alone[:] = False
    if not (split | alone).any():
        return _near_duplicates(examples, cure)
    known, suspected = (float(np.average(rows, weights=examples.weights)) for rows in (split, alone))
    gain = known * _error(examples, scenes) + suspected * _error_of_guessing(examples)
    what = "probably have" if alone.any() else "have"
    message = (
        f"The score is inflated, by {_points(gain)}: {_share(known + suspected)} of the photos {what} a copy "
        f"or an overlapping view that helps to diagnose them. {cure}"
    )
    return counted("inflated_score", message, list(examples.paths[split | alone]))


def across_splits(examples: Examples, scenes: Array, trained: Array, held_out: Array) -> list[Problem]:
    """A warning if rows that are `trained` on share a scene with rows that are `held_out`."""
    seen = held_out & np.isin(scenes, scenes[trained])
    if not seen.any():
        return []
    share = len(set(examples.photographs[seen])) / len(set(examples.photographs[held_out]))
    message = (
        f"`evaluate` will be inflated, by {_points(share * _error(examples, scenes))}: {_share(share)} of "
        "the held-out photographs overlap photos that are trained on. Move these to the held-out split"
    )
    return counted("inflated_test", message, list(examples.paths[trained & np.isin(scenes, scenes[seen])]))


def counted_apart(examples: Examples, photographs: Array) -> list[Problem]:
    """Under noise: a warning if files that the search found to be one of `photographs` count as several."""
    pairs = np.unique(np.stack([photographs, examples.photographs]), axis=1)
    times = np.bincount(pairs[0])[photographs]
    message = (
        "Noise for one photo hides each of these files, but hides their photograph less well: under noise, "
        f"turned or cropped copies are not joined, so one counts as up to {times.max()} photos. To keep one "
        "file of each, train on the lists that `leafcoop audit` writes"
    )
    return counted("augmented_copies", message, list(examples.paths[times > 1]))


def series(examples: Examples) -> list[Problem]:
    """Under noise: a warning of groups that `private_weights` gives more than 1."""
    totals = np.bincount(examples.photographs, examples.weights)[examples.photographs]
    rows = np.flatnonzero(totals > 1 + 1e-9)
    rows = rows[np.argsort(-totals[rows], kind="stable")]
    what = (
        "Noise for one photo hides each of these files, but hides their whole series less well: a series of "
        f"near-identical shots counts here as up to {np.ceil(100 * totals.max(initial=1)) / 100:g} photos. "
        "To keep one file of each, train on the lists that `leafcoop audit` writes"
    )
    return counted("series", what, list(examples.paths[rows]))


def _near_duplicates(examples: Examples, cure: str) -> list[Problem]:
    """A warning if it is common for a photograph to be far nearer to one in another fold than to its class.

    Noise, cutout or another hue can hide a copy from the search, and still not from the encoder.
    """
    rows = np.unique(examples.photographs, return_index=True)[1]
    if examples.masks or len(rows) <= _CLASS_NEIGHBOUR:
        return []
    own, sample = examples[rows], slice(None, None, 1 + len(rows) // _SAMPLE)
    features = normalised(own.features - own.features.mean(axis=0), 1e-9)
    distances, same = 1 - features[sample] @ features.T, own.labels[sample, None] == own.labels
    usual = np.partition(np.where(same, distances, np.inf), _CLASS_NEIGHBOUR)[:, _CLASS_NEIGHBOUR, None]
    distances[own.folds[sample, None] == own.folds] = np.inf
    near = np.isfinite(usual) & (distances < usual / 2)
    if (share := near.any(axis=1).mean()) < _COMMON_SHARE:
        return []
    # Copies have their original's label, and diagnose it better than its other neighbours do.
    asked = np.arange(len(distances))
    with_them, without = (
        same[asked, each.argmin(axis=1)] for each in (distances, np.where(near, np.inf, distances))
    )
    if (
        with_them[near.any(axis=1)].mean() < _LEAST_AGREEMENT
        or with_them.mean() - without.mean() < _LEAST_GAIN
    ):
        return []
    message = (
        f"The score is probably inflated, by roughly {100 * share * _error_of_guessing(own):.0f} points: "
        f"{_share(share)} of the photos look almost the same as another, as copies with added noise, patches "
        f"or changed colours do. {cure}. Some of them"
    )
    return counted("inflated_score", message, list(own.paths[sample][near.any(axis=1)]))


def _error(examples: Examples, scenes: Array) -> float:
    """How often a photo is misjudged without its scene's help, by its nearest neighbour among the rest."""
    if examples.masks or len(set(scenes)) < FOLDS:
        return _error_of_guessing(examples)
    rows = np.unique(examples.photographs, return_index=True)[1]
    sample = rows[:: 1 + len(rows) // _SAMPLE]
    features = normalised(examples.features[rows] - examples.features[rows].mean(axis=0), 1e-9)
    cosines = features[:: 1 + len(rows) // _SAMPLE] @ features.T
    cosines[scenes[sample, None] == scenes[rows]] = -np.inf
    return float(np.mean(examples.labels[rows[cosines.argmax(axis=1)]] != examples.labels[sample]))


def _error_of_guessing(examples: Examples) -> float:
    """Of naming the commonest class. A segmenter has no such floor."""
    counts = np.unique(examples.labels, return_counts=True)[1]
    return 1.0 if examples.masks else 1 - float(counts.max() / counts.sum())


def _points(share: float) -> str:
    return f"up to about {round(100 * share)} points" if share >= 0.015 else "about a point at most"


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"
