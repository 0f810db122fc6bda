"""What the page needs to make a personal model by the rule of `adapt`. docs/phone-learning.md has the format.

The shared covariance goes as its eigenvalues, and its eigenvectors as Householder reflections. Those are half
as many numbers as the eigenvectors, and stay orthogonal however coarsely they are rounded. Every other vector
goes in that basis. The sketch, which would tell whether a given photo was trained on, is never written.
"""

import gzip
import json

import numpy as np
import safetensors.numpy

from leafcoop.data import examples
from leafcoop.model import prior, shortlist
from leafcoop.model.card import SavedModel
from leafcoop.sums import Array, add_prefix, normalised
from leafcoop.tasks.classification import calibration, choice, domain_shift, lda, personal
from leafcoop.tasks.classification.model import ClassModel

SHARED = "learning.bin"
CONSTANTS = "learning-constants.js"
_FORMAT = 1
_BUDGET = 8 * 1_000_000
"""Roughly, the bits for all the reflections."""
_BITS = (6, 12)
"""The least and the most that one of their numbers gets on average."""
_LEVELS = (7, 32_000)
_TYPICAL_RIDGE = 0.1
_SAME_VARIANCE = 1e-3
"""Eigenvalues this near the least, as a share of their mean, differ only by the rounding of the sums."""
_CONSTANTS = {
    examples: "FOLDS",
    prior: "WEIGHTS RAMP LEAST_DISTANCE _QUARTER_TRUST _VOTE",
    shortlist: "COVERAGE UNCALIBRATED THRESHOLDS",
    lda: "LEAST_COUNT",
    calibration: "SHRINKAGES TEMPERATURES DISTANCES FAMILIAR_SHARE",
    personal: "_SHARED_MEAN _SHARED_COVARIANCE _SHARED_FREQUENCIES _UNSHIFTED_MEAN _FEWEST_TO_TUNE",
    choice: "_LEAD _LEAST_GAIN _UNLIKE _MISTAKEN",
    domain_shift: (
        "FEWEST_UNLABELLED _SHARED_SHRINKAGE _OWN_SHRINKAGE _SHARED_COVARIANCE _UNFAMILIAR _MISTAKEN "
        "_GUESSES_A_CLASS _UNCHECKED_CONFIDENCE _FEWEST_TO_CHECK _PLENTY_A_CLASS _SPREAD _GUESS_SHARPNESS "
        "_SELF_TRAINED_SHRINKAGE _LABEL_WORTH _FIRST_VOTE _UNLABELLED_ODDS _KEPT_FOR_MISTAKES _SHIFTED"
    ),
}


def learning_files(model: SavedModel) -> dict[str, bytes]:
    """The files by name, or none for a segmenter, a personal model, or one without shared sums."""
    card, settings = model.card, model.card.settings
    if (
        not (isinstance(model, ClassModel) and model.statistics and settings)
        or card.personal_to
        or card.farms
    ):
        return {}
    head, classes = model.head(), model.statistics.gaussians()
    known = head.known
    variances, reflections = _eigenbasis(classes.covariance)
    vectors = {"means": classes.means[known], "head.weights": head.weights[known]}
    if not np.allclose(head.centres, classes.means, rtol=0, atol=1e-7):
        vectors["head.centres"] = head.centres[known]
    numbers = {"variances": variances, "counts": classes.counts[known], "head.bias": head.bias[known]}
    if hidden := head.hidden:
        vectors["hidden.weights"] = hidden.weights
        numbers |= {"hidden.bias": hidden.bias, "hidden.output": hidden.output[known]}
    if described := settings.prior:
        vectors |= {"prior.vectors": described.vectors, "prior.limit": described.limit[None, :-1]}
        numbers["prior.counts"] = described.counts
    tensors = {name: array.astype(np.float32) for name, array in numbers.items()}
    for name, rows in vectors.items():
        tensors |= add_prefix(name, _rounded(_in_basis(rows, reflections), _LEVELS[1]))
    # Most high bytes are 0, and cost nothing once they are compressed apart from the low ones.
    high, low = np.divmod(reflections[np.triu(np.ones(reflections.shape, bool), 1)] + 128, 256)
    tensors |= {"reflections.high": high.astype(np.int8), "reflections.low": (low - 128).astype(np.int8)}
    tensors["reflections.first"] = reflections.diagonal().astype(np.float32)
    about = {
        "format": _FORMAT,
        "classes": model.classes,
        "spellings": [card.labels.classes.get(name, ()) for name in model.classes],
        "ignored": card.labels.ignore,
        "encoder": card.encoder.identity,
        "seed": str(card.seed),
        "isPrivate": bool(card.privacy.epsilon),
        "head": {"temperature": head.temperature, "reach": head.ood_threshold, "shortlist": head.shortlist},
        "headHasPrior": bool(head.prior),
        "settings": {name: getattr(settings, name) for name in ("shrinkage", "temperature", "reach")},
        "prior": described
        and {"scale": described.scale, "weight": described.weight, "limitBias": float(described.limit[-1])},
    }
    tensors = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    stored = safetensors.numpy.save(tensors, {"about": json.dumps(about)})
    return {SHARED: gzip.compress(stored, mtime=0), CONSTANTS: _constants()}


def _eigenbasis(covariance: Array) -> tuple[Array, Array]:
    """The eigenvalues, largest first, and each reflection's normal: 0 before the diagonal, integers after it.

    Where the last eigenvalues are equal, any basis serves for them. So a model of few photos takes few
    reflections, and one that was trained under noise takes none.
    """
    values, vectors = np.linalg.eigh(covariance)
    values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
    count = int(np.count_nonzero(values > values[-1] + _SAME_VARIANCE * values.mean()))
    values[count:] = values[count:].mean()
    # LAPACK leaves out the 1 on the diagonal, which would take up the integers' range.
    packed, _ = np.linalg.qr(vectors[:, :count], mode="raw")
    rest = _rounded(np.triu(packed, 1), _levels(values, count))
    return values, rest["integers"] + np.eye(*packed.shape, dtype=np.float32) / rest["scales"][:, None]


def _levels(variances: Array, count: int) -> Array:
    """The largest integer of each reflection. The more variance a direction has, the more its error costs."""
    if not count:
        return np.zeros(0)
    lengths = len(variances) - 1 - np.arange(count)
    needs = np.log2(variances[:count] / np.sqrt(variances[:count] + _TYPICAL_RIDGE * variances.mean()))
    bits = np.clip(_BUDGET / lengths.sum(), *_BITS) + needs - np.average(needs, weights=lengths)
    return np.asarray(np.clip(2**bits, *_LEVELS))


def _rounded(rows: Array, levels: Array | int) -> dict[str, Array]:
    """Each row as integers up to its `levels`, times a scale of its own."""
    scales = (np.abs(rows).max(axis=1, initial=1e-12) / levels).astype(np.float32)
    return {"integers": np.rint(rows / scales[:, None]).astype(np.int16), "scales": scales}


def _in_basis(rows: Array, reflections: Array) -> Array:
    rows = rows.astype(float)
    for normal in normalised(reflections.astype(float), 1e-12):
        rows -= np.outer(2 * rows @ normal, normal)
    return rows


def _constants() -> bytes:
    """A script with an object for each module, under the names that Python has."""
    lines = []
    for module, names in _CONSTANTS.items():
        values = {name.lstrip("_"): np.asarray(getattr(module, name)).tolist() for name in names.split()}
        lines.append(f"export const {module.__name__.rpartition('.')[2].upper()} = {json.dumps(values)};\n")
    return "".join(lines).encode()
