"""The headings that lists use, as `name_key`s, and the row that holds them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from leafcoop.data.labels import name_key
from leafcoop.data.lists.paths import is_photo_name
from leafcoop.data.tables import Line, Sheet

MAX_COLUMNS = 2_000

# Each is in order of preference: of `image_id,path,label`, the file is `path`.
FILES = (
    "path",
    *(
        noun + ending
        for ending in ("path", "paths", "file", "filename", "name", "names", "", "s", "id", "url")
        for noun in ("file", "image", "img", "photo", "picture")
    ),
)
VAGUE_FILES = ("name", "id")
FOREIGN_FILES = ("foto", "imagen", "imagem", "archivo", "arquivo", "fichier", "datei", "bild", "picha")
LABELS = (
    *("label", "labels", "labelname", "classname", "class", "classlabel", "classes"),
    *("disease", "diseasename", "diagnosis", "category", "target", "condition", "choice", "choices"),
    *("etiqueta", "clase", "classe", "klasse", "enfermedad", "doença", "doenca", "maladie", "malattia"),
    *("krankheit", "penyakit", "ugonjwa", "diagnóstico", "diagnostico", "labelid", "classid", "categoryid"),
)
SPLITS = ("split", "subset", "set", "partition")
IS_VALIDATION = ("isvalid", "isval")
"""A column of yes and no, as fastai has."""
LABEL_STUDIO = ("annotationid", "annotator", "createdat", "updatedat", "leadtime")
"""Label Studio adds these to the columns that a project names itself."""
NOT_LABELS = frozenset(
    (
        *LABEL_STUDIO,
        *(
            "agreement",
            "id",
            "index",
            "unnamed0",
            "no",
            "n",
            "nr",
            "number",
            "row",
            "fold",
            "kfold",
            "isvalid",
        ),
        *("date", "time", "datetime", "timestamp", "year", "day", "fecha", "data", "datum", "hora", "tarehe"),
        *("note", "notes", "comment", "comments", "remark", "remarks", "notas", "observaciones", "caption"),
        *("photographer", "author", "observer", "camera", "device", "source", "url", "licence", "license"),
        *("gps", "lat", "lon", "lng", "latitude", "longitude", "altitude", "location", "site", "farm"),
        *("field", "plot", "parcela", "variety", "age", "width", "height", "size", "weight", "weather"),
        *("checked", "verified", "reviewed"),
    )
)


@dataclass(frozen=True)
class Table:
    """A list's headings, which it may lack, and the rows below them, all at least as long."""

    headings: list[str]
    rows: list[Line]
    width: int

    @property
    def keys(self) -> list[str]:
        return [name_key(heading) for heading in self.headings]

    def values(self, column: int) -> Iterator[str]:
        return (cells[column] for _, cells in self.rows if cells[column])

    def title(self, column: int) -> str:
        """A column's heading, or else its number."""
        return "".join(self.headings[column : column + 1]) or str(column + 1)

    def shown(self) -> str:
        """For an error."""
        names = [cell[:40] for cell in self.headings or (self.rows[0][1] if self.rows else []) if cell]
        found = ", ".join(map(repr, names[:30])) + (" and more" if names[30:] else "")
        return f"Its columns are {found}" if self.headings else f"It has no headings, and starts with {found}"


def find_table(sheet: Sheet, file: str | None, label: str | None) -> Table:
    """The sheet's table, from its headings or else its first photo. `file` and `label` name headings."""
    tops = sheet.tops()
    files = {name_key(file)} if file else {*FILES, *VAGUE_FILES, *FOREIGN_FILES}
    labels = {name_key(label)} if label else {*LABELS}
    for delimiter, top in tops:
        for line in top:
            if _heads(line, files) and _heads(line, labels) and _filled(line) > 1:
                return _below(sheet, delimiter, line)
    for delimiter, top in tops:
        listing = [line for line in top if line[1][1:] and any(map(is_photo_name, line[1]))]
        if listing:
            above = [line for line in top if line[0] < listing[0][0]]
            headed = [
                line for line in above if _heads(line, labels) or (_heads(line, files) and _filled(line) > 1)
            ]
            if heading := headed[-1:] or [line for line in above[-1:] if _filled(line) > 1]:
                return _below(sheet, delimiter, heading[0])
            width = max(at + 1 for _, cells in listing for at, cell in enumerate(cells) if cell)
            return _table([], (line for line in sheet.lines(delimiter) if line[0] >= listing[0][0]), width)
    # The files have no suffix, or this is no list. A title has fewer cells than the headings have.
    known = {*files, *labels, *FILES, *VAGUE_FILES, *LABELS}
    lines = [(delimiter, line) for delimiter, top in tops for line in top]
    if not lines:
        return Table([], [], 0)
    delimiter, line = max(lines, key=lambda each: (_heads(each[1], known), _filled(each[1])))
    if any(map(is_photo_name, line[1])):
        return _table([], sheet.lines(delimiter), 1)
    return _below(sheet, delimiter, line)


def _filled(line: Line) -> int:
    return sum(map(bool, line[1]))


def _heads(line: Line, keys: set[str]) -> bool:
    return not keys.isdisjoint(map(name_key, line[1])) and not any(map(is_photo_name, line[1]))


def _below(sheet: Sheet, delimiter: str, heading: Line) -> Table:
    number, headings = heading
    # Lists that were pasted together repeat their headings.
    rows = (line for line in sheet.lines(delimiter) if line[0] > number and line[1] != headings)
    return _table(headings, rows, len(headings))


def _table(headings: list[str], rows: Iterable[Line], width: int) -> Table:
    if width > MAX_COLUMNS:
        raise ValueError(f"it has over {MAX_COLUMNS:,} columns")
    return Table(headings, [(number, cells + [""] * (width - len(cells))) for number, cells in rows], width)
