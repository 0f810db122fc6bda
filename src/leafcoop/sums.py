"""The one law: everything a farm sends is a set of named arrays, and the hub needs only their sum.

Where also `f(A) + f(B) == f(A ∪ B)` for a farm step `f`, as in `oneshot`, the result equals pooled training.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Shapes = Mapping[str, tuple[int, ...]]


def total(uploads: Iterable[Arrays], shapes: Shapes) -> dict[str, Array]:
    """Add uploads one at a time, so that memory does not grow with the number of farms."""
    result = {name: np.zeros(shape) for name, shape in shapes.items()}
    for upload in uploads:
        check_shapes(upload, shapes)
        for name in result:
            result[name] += upload[name]
    return result


def check_shapes(arrays: Arrays, shapes: Shapes) -> None:
    """Broadcasting would otherwise turn a wrong shape into a wrong sum."""
    found = {name: array.shape for name, array in arrays.items()}
    if found != dict(shapes):
        raise ValueError(f"expected arrays {dict(shapes)}, got {found}")


def normalised(rows: Array, floor: float) -> Array:
    """Each row over its length, or over `floor` if that is more. So none is longer than 1."""
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), floor))


def softmax_of(logits: Array, axis: int) -> Array:
    """For an exported model, whose start SciPy's import would slow."""
    shares = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return np.asarray(shares / shares.sum(axis=axis, keepdims=True))


def add_prefix(prefix: str, arrays: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def strip_prefix(prefix: str, arrays: Arrays) -> dict[str, Array]:
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def pack_symmetric(symmetric: Array) -> Array:
    """Its upper triangle by rows, which is half the upload."""
    return np.asarray(symmetric[_upper(len(symmetric))])


def unpack_symmetric(triangle: Array, side: int) -> Array:
    symmetric = np.empty((side, side))
    symmetric[_upper(side)] = triangle
    symmetric.T[_upper(side)] = triangle
    return symmetric


@lru_cache(maxsize=4)
def _upper(side: int) -> Array:
    return np.triu(np.ones((side, side), bool))
