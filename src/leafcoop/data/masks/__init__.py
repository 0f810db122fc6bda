"""Masks: where a farm keeps them, what their values mean, and their pixels."""

from leafcoop.data.masks.classes import MAX_MASK_CLASSES, background_of, mask_colours
from leafcoop.data.masks.completion import mask_labels
from leafcoop.data.masks.reading import IGNORED, Mask, read_mask
from leafcoop.data.masks.source import UnreadableMask

__all__ = [
    "IGNORED",
    "MAX_MASK_CLASSES",
    "Mask",
    "UnreadableMask",
    "background_of",
    "mask_colours",
    "mask_labels",
    "read_mask",
]
