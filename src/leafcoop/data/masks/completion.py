"""Inferring the classes of farms with masks, from their legends or else from the masks' values."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import TYPE_CHECKING, Literal

from leafcoop.data.labels.classes import Labels, MaskValue, value_code
from leafcoop.data.masks.classes import MAX_MASK_CLASSES, background_of
from leafcoop.data.masks.source import MaskSource, UnreadableMask
from leafcoop.data.masks.values import VOC_VOID, WHITE, MaskImage, read_mask_image, value_of
from leafcoop.errors import LeafcoopError, printable

if TYPE_CHECKING:
    from leafcoop.data.folders import Farm

_SAMPLE = 4
_EXAMPLE = 'under [masks] in a labels file, as in lesion = "#ff0000" or lesion = 255'


def mask_labels(farms: "Sequence[Farm]", labels: Labels) -> Labels:
    """`labels`, completed from the farms' own files or, where nothing names a value, from the masks."""
    given = labels
    sources = {farm.name: [photo.mask for photo in farm.photos if photo.mask] for farm in farms}
    legends = {id(source.legend): source.legend for each in sources.values() for source in each}
    for legend in legends.values():
        labels = _with_legend(labels, legend, given)
    pictures = {
        name: found
        for name, each in sources.items()
        if (found := [source for source in each if not source.layers and source.outlines is None])
    }
    if sum(map(len, pictures.values())) < sum(map(len, sources.values())):
        # Where soil is itself outlined, what is not outlined is something else.
        outlined = any(
            each.outlines and each.legend.resolve(_background(labels)) for each in chain(*sources.values())
        )
        labels = _with(labels, _background(labels, ground=not outlined))
    if pictures:
        labels = _with_binary_class(labels, pictures)
        everything = [source for each in pictures.values() for source in each]
        if not any(labels.masks.values()):
            labels = _with_found_values(labels, everything)
        elif labels.unassigned([0]) and any(
            0 in _codes(values) for each in pictures.values() for values in islice(_readable(each), _SAMPLE)
        ):
            labels = _with(labels, _background(labels), 0)
    if legends and len(labels.names) > MAX_MASK_CLASSES:
        raise LeafcoopError(
            f"The masks have {len(labels.names)} classes, and the limit is {MAX_MASK_CLASSES}. "
            "Join or ignore some in a labels file."
        )
    return labels


def _background(labels: Labels, ground: bool = True) -> str:
    at = background_of(labels.names, ground)
    return "background" if at is None else labels.names[at]


def _with(labels: Labels, name: str, *values: MaskValue) -> Labels:
    masks = labels.masks | {name: (*labels.masks.get(name, ()), *labels.unassigned(values))}
    return Labels(classes=labels.classes, ignore=labels.ignore, masks=masks, mask_ignore=labels.mask_ignore)


def _with_legend(labels: Labels, legend: Labels, given: Labels) -> Labels:
    """Add a legend's classes. Nothing in `labels` changes its meaning."""
    for name in legend.names:
        spellings, values = (name, *legend.classes[name]), legend.masks.get(name, ())
        owner = next(filter(None, map(labels.resolve, spellings)), None)
        renamed = values and not given.unassigned(values)
        if labels.ignores(name) or (owner is None and renamed):
            continue
        owner = owner or name
        new = tuple(s for s in spellings if s != owner and not labels.resolve(s) and not labels.ignores(s))
        labels = _with(labels.merged(Labels(classes={owner: new})) if new else labels, owner, *values)
    return labels


def _readable(sources: Sequence[MaskSource]) -> Iterator[MaskImage]:
    """The masks that can be read. `read_mask` reports the others."""
    for source in sources:
        with suppress(UnreadableMask):
            yield read_mask_image(source.path)


def _codes(values: MaskImage) -> set[int]:
    """A palette's colours, unless it gives two indices one colour. Its index 255 is the ignore value."""
    codes = set(values.codes.values())
    if values.image.mode == "P" and len(codes) < len(values.codes):
        return set(map(value_code, values.codes))
    if values.image.mode == "P" and values.codes.get(255, WHITE) != WHITE:
        codes.remove(values.codes[255])
    return codes


def _foreground_kind(sources: Sequence[MaskSource]) -> Literal["nothing", "white", "more"]:
    """What a farm's masks hold besides black."""
    white = False
    for values in _readable(sources):
        codes = _codes(values.binarised() or values)
        if codes - {0, WHITE}:
            return "more"
        white |= WHITE in codes
    return "white" if white else "nothing"


def _with_binary_class(labels: Labels, pictures: dict[str, list[MaskSource]]) -> Labels:
    """Where white is all that is marked, taking it for the ignore value would leave nothing to learn."""
    if WHITE in labels.class_by_code:
        return labels
    unnamed = {
        name: [s for s in each if WHITE not in s.legend.class_by_code] for name, each in pictures.items()
    }
    marks = {name: _foreground_kind(each) for name, each in unnamed.items()}
    plain = [name for name in marks if marks[name] == "white"]
    if not plain:
        return labels
    marked = [name for name in labels.names if name != _background(labels)]
    if "more" in marks.values() or marked[1:]:
        raise LeafcoopError(
            f"The masks of {plain[0]} are black and white, and nothing says which class white is. Put a "
            "labels.toml in its folder, with a line such as lesion = 255 under [masks]."
        )
    return _with(_with(labels, marked[0] if marked else "foreground", 255), _background(labels), 0)


def _with_found_values(labels: Labels, sources: Sequence[MaskSource]) -> Labels:
    found: set[int] = set()
    for source in sources:
        for values in _readable([source]):
            found |= _codes(values) - {VOC_VOID, *labels.class_by_code}
        if len(found - {WHITE}) > MAX_MASK_CLASSES:
            raise LeafcoopError(
                f"With {printable(source.path)}, the masks hold more than {MAX_MASK_CLASSES} values. Export "
                f"them with one flat colour a class and no smoothing, or name the values {_EXAMPLE}."
            )
    others = [value_of(code) for code in found - {WHITE}]
    greys = all(isinstance(value, int) for value in others)
    # Beside the indices 0, 1 and 2, 255 is the ignore value. Beside the greys 0 and 128 it is one more class.
    if greys and all(int(value) < MAX_MASK_CLASSES for value in others):
        found.discard(WHITE)
    for code in sorted(found):
        value = "#ffffff" if code == WHITE and not greys else value_of(code)
        name = f"class {value}" if isinstance(value, int) else f"colour {value[1:]}"
        # [labels] can name a value too: lesion = [1].
        labels = _with(labels, labels.resolve(str(value)) or (name if code else _background(labels)), value)
    return labels
