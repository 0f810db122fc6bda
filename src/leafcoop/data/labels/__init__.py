"""Class names: which spellings mean one class, and the labels file that joins the rest."""

from leafcoop.data.labels.classes import Labels, MaskValue, value_code
from leafcoop.data.labels.files import MAX_LABELS_BYTES, read_labels, read_text
from leafcoop.data.labels.names import likely_same, name_key

__all__ = [
    "MAX_LABELS_BYTES",
    "Labels",
    "MaskValue",
    "likely_same",
    "name_key",
    "read_labels",
    "read_text",
    "value_code",
]
