"""A model's classes, with their spellings, and the indices and colours that stand for them in masks."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import chain
from typing import Any, Self

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer, model_validator

from leafcoop.data.labels.names import best_spellings, name_key
from leafcoop.errors import LeafcoopError, Problem, naming

MaskValue = int | str
"""What a mask's pixel holds: an index, or a colour as `#rrggbb`."""


def value_code(value: MaskValue) -> int:
    """A number for a mask value. An index and its grey share one, since editors turn each into the other."""
    if isinstance(value, str):
        return int(value[1:], 16)
    return value * 0x010101 if value < 256 else (1 << 24) + value


def mask_values(name: str, given: object) -> tuple[MaskValue, ...]:
    """One value or a list of them, each in its one spelling."""
    values: list[MaskValue] = []
    for item in given if isinstance(given, list | tuple) else [given]:
        text = str(item).strip().lower() if type(item) in (str, int) else ""
        if re.fullmatch("[0-9]{1,5}", text) and int(text) < 65536:
            values.append(int(text))
        elif type(item) is str and re.fullmatch("#?[0-9a-f]{6}|#[0-9a-f]{3}", text):
            digits = text.removeprefix("#")
            values.append("#" + (digits if digits[3:] else "".join(2 * digit for digit in digits)))
        else:
            raise ValueError(
                f'under [masks], {name!r} needs a colour such as "#ff0000", an index from 0 to 65535, '
                "or a list of them"
            )
    return tuple(dict.fromkeys(values))


def class_by_value(
    masks: Mapping[str, tuple[MaskValue, ...]], ignore: tuple[MaskValue, ...]
) -> dict[int, str | None]:
    """The class of each value, by `value_code`; None for an ignore value."""
    owners: dict[int, str | None] = dict.fromkeys(map(value_code, ignore))
    for name, values in masks.items():
        for value in values:
            if (owner := owners.setdefault(value_code(value), name)) != name:
                raise ValueError(
                    f"under [masks], {value} is given to both {owner or 'ignore'!r} and {name!r}. Keep it in "
                    'one. A list of numbers is a list of indices; write a colour as "#ff0000"'
                )
    return owners


class Labels(BaseModel, frozen=True, extra="forbid"):
    """The classes, each with its other spellings, and the names whose photos are left out."""

    classes: dict[str, tuple[str, ...]] = {}
    ignore: tuple[str, ...] = ()
    masks: dict[str, tuple[MaskValue, ...]] = {}
    """The values that stand for each class in a mask. A name here is a class, unless it is ignored."""
    mask_ignore: tuple[MaskValue, ...] = ()
    """The values of pixels that are neither trained on nor scored."""
    descriptions: dict[str, tuple[str, ...]] = {}
    """For some classes, one or more phrases for what a photo of it shows."""
    crops: dict[str, tuple[str, ...]] = {}
    """Each crop's classes. A class may be of several crops."""

    @model_validator(mode="before")
    @classmethod
    def _masks_name_classes(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not (given.get("masks") or given.get("mask_ignore")):
            return given
        masks, left_out = given.get("masks", {}), mask_values("ignore", given.get("mask_ignore", ()))
        if not isinstance(masks, dict):
            return given
        named = Labels(classes=given.get("classes", {}), ignore=given.get("ignore", ()))
        named = named.covering(map(str, masks))
        values = _merge_by_class(named, {str(name): mask_values(name, each) for name, each in masks.items()})
        return given | {"classes": named.classes, "masks": values, "mask_ignore": left_out}

    @model_validator(mode="after")
    def _each_spelling_and_value_has_one_class(self) -> Self:
        class_by_key(self.classes)
        class_by_value(self.masks, self.mask_ignore)
        if unknown := {*self.descriptions, *chain(*self.crops.values())} - self.classes.keys():
            raise ValueError(f"{min(unknown)!r} has a description or a crop, and is not a class")
        return self

    @model_serializer(mode="wrap")
    def _without_empty_tables(self, fields: SerializerFunctionWrapHandler) -> dict[str, Any]:
        # Labels without a table stay readable by releases that know nothing of it.
        return {key: value for key, value in fields(self).items() if value or key in ("classes", "ignore")}

    @cached_property
    def class_by_code(self) -> dict[int, str | None]:
        """The class of each mask value, by `value_code`; None for an ignore value."""
        return class_by_value(self.masks, self.mask_ignore)

    @cached_property
    def _classes(self) -> dict[str, str]:
        return class_by_key(self.classes)

    @cached_property
    def _ignored(self) -> frozenset[str]:
        return frozenset(map(name_key, self.ignore))

    @property
    def names(self) -> tuple[str, ...]:
        """The class names, in an order that depends on neither the file's order nor the farms'."""
        return tuple(sorted(self.classes, key=name_key))

    def resolve(self, name: str) -> str | None:
        """The class that `name` is a spelling of, if any."""
        return self._classes.get(name_key(name))

    def resolved(self, names: Iterable[str]) -> set[str]:
        """Their classes. A name that has none stands for itself."""
        return {self.resolve(name) or name for name in names}

    def ignores(self, name: str) -> bool:
        """Whether photos under `name` are left out. Ask before `resolve`: see `merged`."""
        return name_key(name) in self._ignored

    def covering(self, found: Iterable[str]) -> "Labels":
        """A copy with a class for each found name that is neither known nor ignored."""
        new = [name for name in set(found) if self.resolve(name) is None and not self.ignores(name)]
        added: dict[str, tuple[str, ...]] = dict.fromkeys(best_spellings(new).values(), ())
        return Labels.model_validate(self.model_dump() | {"classes": self.classes | added})

    @property
    def has_crops_or_descriptions(self) -> bool:
        """Whether it has a table that release 7e53f64 cannot read."""
        return bool(self.descriptions or self.crops)

    def without_crops_or_descriptions(self) -> "Labels":
        return self.model_copy(update={"descriptions": {}, "crops": {}})

    def only(self, names: Iterable[str]) -> "Labels":
        """These classes, with their spellings and nothing else."""
        return Labels(classes={name: self.classes[name] for name in names})

    def merged(self, other: "Labels") -> "Labels":
        """These labels with `other`'s groups joined on by any shared spelling.

        Every class here keeps its name, even one that `other` ignores, since a model may predict it.
        A group that shares no spelling becomes a new class. Where both give a mask value or a
        description, `other` decides.
        """
        classes = dict(self.classes)
        for name in other.names:
            group = (name, *other.classes[name])
            owners = sorted({held for spelling in group if (held := self.resolve(spelling)) is not None})
            if len(owners) > 1:
                raise LeafcoopError(
                    f"The labels file's line for {name!r} joins {owners[0]!r} and {owners[1]!r}, which the "
                    "model learnt as separate classes. Split that line, or train again with this labels file."
                )
            if owners:
                classes[owners[0]] += tuple(spelling for spelling in group if self.resolve(spelling) is None)
            else:
                classes[name] = other.classes[name]
        still_ignored = [name for name in self.ignore if other.resolve(name) is None]
        named = Labels(classes=classes, ignore=tuple(dict.fromkeys([*still_ignored, *other.ignore])))
        kept = {name: other.unassigned(values) for name, values in self.masks.items()}
        owner = {name: str(named.resolve(name)) for name in other.classes}
        crops = {name_key(crop): (crop, own) for crop, own in self.crops.items()}
        for crop, own in other.crops.items():
            crop, before = crops.get(name_key(crop), (crop, ()))
            crops[name_key(crop)] = crop, tuple(dict.fromkeys([*before, *map(owner.__getitem__, own)]))
        return Labels(
            classes=classes,
            ignore=named.ignore,
            descriptions=self.descriptions | {owner[name]: each for name, each in other.descriptions.items()},
            crops=dict(crops.values()),
            masks=_merge_by_class(named, kept, other.masks),
            mask_ignore=(*other.unassigned(self.mask_ignore), *other.mask_ignore),
        )

    def unassigned(self, values: Iterable[MaskValue]) -> tuple[MaskValue, ...]:
        """Those of `values` to which these labels give no meaning."""
        return tuple(value for value in values if value_code(value) not in self.class_by_code)


def without_a_crop(labels: Labels, classes: Iterable[str]) -> list[Problem]:
    """A name that is mistyped under [crops] shows here."""
    listed = set(chain(*labels.crops.values()))
    left = [name for name in classes if listed and name not in listed]
    return naming("class_without_crop", "Under no crop in the labels file, so --crop never gives them", left)


def _merge_by_class(
    named: Labels, *tables: Mapping[str, tuple[MaskValue, ...]]
) -> dict[str, tuple[MaskValue, ...]]:
    joined: dict[str, tuple[MaskValue, ...]] = {}
    for table in tables:
        for name, values in table.items():
            owner = named.resolve(name) or name
            joined[owner] = tuple(dict.fromkeys([*joined.get(owner, ()), *values]))
    return joined


def class_by_key(classes: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """The class of each spelling, by `name_key`."""
    owners: dict[str, str] = {}
    for name, spellings in classes.items():
        for spelling in (name, *spellings):
            owner = owners.setdefault(name_key(spelling), name)
            if owner != name:
                raise ValueError(f"{spelling!r} is under both {owner!r} and {name!r}")
    return owners
