"""Telling that SGD has diverged, before its values overflow a sum."""

import numpy as np

from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.sums import Arrays

DIVERGED = "Training diverged"
"""How the message begins. A hub knows a farm's refusal by it."""
LARGEST = 1e9
"""No farm accepts more from the hub."""


class Diverged(Refused):
    def __init__(self, rate: float, number: int | None = None) -> None:
        super().__init__(f"{DIVERGED}{f' in round {number}' if number else ''}. Lower --lr from {rate:g}.")


def in_range(arrays: Arrays) -> bool:
    """A bias of minus infinity stands for a class without photos."""
    for name, array in arrays.items():
        values = array[~np.isneginf(array)] if name.endswith("bias") else array
        if values.size and not (values.min() >= -LARGEST and values.max() <= LARGEST):
            return False
    return True
