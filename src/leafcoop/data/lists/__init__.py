"""Lists of photos and their labels, as people type them and as public sets and labelling tools write them."""

from leafcoop.data.lists.columns import USUAL_COLUMNS, ColumnNames
from leafcoop.data.lists.paths import SPLIT_NAMES, SPLITS, Split, file_key, is_hidden, split_named
from leafcoop.data.lists.reading import MAX_LIST_BYTES, PhotoList, Row, read_photo_list
from leafcoop.data.tables import TABLE_SUFFIXES as LIST_SUFFIXES
from leafcoop.data.tables import as_csv, csv_lines, inert

__all__ = [
    "LIST_SUFFIXES",
    "MAX_LIST_BYTES",
    "SPLITS",
    "SPLIT_NAMES",
    "USUAL_COLUMNS",
    "ColumnNames",
    "PhotoList",
    "Row",
    "Split",
    "as_csv",
    "csv_lines",
    "file_key",
    "inert",
    "is_hidden",
    "read_photo_list",
    "split_named",
]
