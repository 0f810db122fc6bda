"""A farm's policy file: what its computer may be asked to do."""

import json
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import tomlkit
from pydantic import Field, ValidationError, field_validator

from leafcoop.atomic import write_atomically
from leafcoop.config import DEEPLAB_ENCODER, DEFAULT_ENCODER, FIELD_ENCODER, MAX_AREA
from leafcoop.data.labels import name_key
from leafcoop.data.text_files import read_toml, toml_text
from leafcoop.domain_gap.federated import GAP
from leafcoop.encoders.pinned import pin_named
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError, check_format
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.methods import built_in
from leafcoop.network.documents import first_fault
from leafcoop.network.enrolment import fingerprint
from leafcoop.network.messages import Offer
from leafcoop.privacy.config import PrivacyLimits
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.scouting.federated import TRENDS

BY_DIGEST = "sha256:"
_FORMAT = 2
"""2 adds on_change, if_gone, own_epsilon, sponsor_only, share_scores, share_doubts and those of trends."""
_MAX_BYTES = 1_000_000
_BUILT_IN = (*(name for name, each in built_in().items() if not each.baseline), GAP)


class Policy(PrivacyLimits):
    format: int = 1
    allow_photos: bool = Field(
        default=False, description="true hands photos to the hub, for a method that takes them"
    )
    allow_test_site: bool = Field(
        default=False, description="true gives out this farm's class means, for `hub gap --test`"
    )
    share_scores: bool = Field(
        default=False,
        description="true adds this farm's scores, when left out and alone, to the hub's report",
    )
    share_doubts: bool = Field(
        default=False, description="true names this farm to the hub if its labels disagree with the others'"
    )
    allow_trends: bool = Field(
        default=False, description="true adds this farm's weekly counts to its area's, for `hub trends`"
    )
    area: str | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_AREA,
        examples=["North valley"],
        description="a name that this farm shares with its neighbours. The hub learns it",
    )
    scouting: str | None = Field(
        default=None,
        min_length=1,
        examples=["photos/scouting"],
        description="the folder of its dated scouting photos. A relative path starts at this file's folder",
    )
    trends_share: float = Field(
        default=0.5, ge=0, le=1, description="the part of the budget that `hub trends` may spend"
    )
    methods: tuple[str, ...] = Field(
        default=_BUILT_IN, description="add the name of an installed method to allow it"
    )
    encoders: tuple[str, ...] = Field(
        default=(DEFAULT_ENCODER, FIELD_ENCODER),
        description=f"Hugging Face names, folders, or {BY_DIGEST} digests. DeepLabV3+ uses {DEEPLAB_ENCODER}",
    )
    max_size: int = Field(
        default=518, description="the largest input in pixels, on which time, memory and disk depend"
    )
    trusted_farms: tuple[str, ...] = Field(
        default=(), description="fingerprints. If any are listed, runs with other farms are refused"
    )

    @field_validator("methods", "encoders", "trusted_farms", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("methods", "trusted_farms")
    @classmethod
    def _parted_by_commas(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name.strip() for text in texts for name in re.split("[,;]", text))

    @field_validator(
        "budget", "own_epsilon", "delta", "min_cohort", "colluders", "max_size", "trends_share", mode="before"
    )
    @classmethod
    def _a_number(cls, value: object) -> object:
        # pydantic would take `budget = true` for 1.
        if isinstance(value, bool) or (isinstance(value, str) and "," in value):
            raise ValueError("give a number, with a point for any decimals")
        return value

    @field_validator("encoders")
    @classmethod
    def _whole_digests(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        if any(entry.lower().startswith(BY_DIGEST) and not digest_of_entry(entry) for entry in entries):
            raise ValueError(f"{BY_DIGEST} takes the 64 characters that `leafcoop encoder export` prints")
        return entries

    @field_validator("area", mode="before")
    @classmethod
    def _a_name(cls, value: object) -> object:
        if isinstance(value, str) and re.search(r"\d[.,]\d{3}|\d ?°", value):
            raise ValueError("give the name of a village or district, and no position")
        return " ".join(str(value).split()) if type(value) in (str, int) else value

    @field_validator("unit", "on_change", "if_gone", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    def check_offer(self, offer: Offer, own_name: str) -> None:
        """Before any of the method's code is loaded."""
        spelt, method = {name_key(name): name for name in _BUILT_IN}, offer.plan.method.partition(",")[0]
        if offer.plan.method == TRENDS:
            needed = ("allow_trends", "area") if self.sponsor_only else ("allow_trends", "area", "scouting")
            if lacking := [name for name in needed if not getattr(self, name)]:
                raise Refused(f"The run asks for scouting counts, and its policy lacks {', '.join(lacking)}.")
        elif self.sponsor_only and not (offer.plan.leave_one_out and offer.plan.review):
            raise Refused("It only sponsors phones, and this run takes none.")
        elif method not in {spelt.get(name_key(name), name.lower()) for name in self.methods}:
            raise Refused(f"This farm's policy does not allow the method {method}.")
        if offer.plan.test_site == own_name and not self.allow_test_site:
            raise Refused("The run asks for this farm's class means, and its policy lacks allow_test_site.")
        self.check_size(offer.encoder)
        terms = self.terms(noised=bool(offer.privacy.noise))
        if terms.on_change == "noise" and (
            method == GAP or not (offer.plan.review and offer.plan.leave_one_out)
        ):
            raise Refused(
                "It adds noise of its own, which takes --method oneshot on classes, and no old release. "
                "For any other run it needs --epsilon."
            )
        if offer.membership and own_name not in offer.membership.terms:
            raise Refused(
                "The run goes on without this farm, so that no farm's sums show against its wish. It still "
                "gets the model. If it chose to wait, `leafcoop farm set on_change=accept` lets it in."
            )
        if offer.membership and not terms.are_met_by(offer.membership.terms[own_name]):
            raise Refused(
                "The run began on other terms than this farm's policy now has. Train with --restart."
            )
        if offer.plan.recipe.sample < 1 and not (offer.privacy.noise or self.accepts_any_cohort):
            raise Refused(
                "The run samples farms without noise, and this farm's policy lacks allow_changed_cohort."
            )
        for name, key in offer.roster.items():
            if name != own_name and not self.trusts(key):
                raise Refused(f"{name} ({fingerprint(key)}) is not among this farm's trusted_farms.")

    def trusts(self, key: bytes) -> bool:
        return not self._trusted or _hex_digits(fingerprint(key)) in self._trusted

    @cached_property
    def _trusted(self) -> set[str]:
        return {_hex_digits(each) for each in self.trusted_farms}

    def check_size(self, encoder: Encoder) -> None:
        if (size := encoder.preprocessing.size) > self.max_size:
            raise Refused(f"The run's --size is {size}, and this farm's max_size is {self.max_size}.")

    def check_photos(self, schedule: RoundSchedule, own_name: str) -> None:
        if schedule.asks_photos_of(own_name) and not self.allow_photos:
            raise Refused("The run asks this farm for photos, and its policy lacks allow_photos.")


def digest_of_entry(entry: str) -> str | None:
    """The `Manifest.digest` that an entry of `encoders` accepts from any source, if it stands for one."""
    if given := re.fullmatch(BY_DIGEST + r"\s*([0-9a-f]{64})\s*", entry.lower()):
        return given[1]
    return pin.digest if (pin := pin_named(entry)) else None


def folder_of_entry(entry: str, home: Path) -> Path | None:
    return folder if (folder := home / Path(entry).expanduser()).is_dir() else None


def write_template(path: Path) -> None:
    lines = [
        "# What this farm agrees to. It is read at each offer of a run. Remove a # to change that line.",
        f"format = {_FORMAT}",
        "",
    ]
    for name, field in Policy.model_fields.items():
        if field.description:
            value = json.dumps(field.examples[0] if field.examples else field.default)
            lines.append(f"# {f'{name} = {value}':29} # {field.description}")
    if not path.exists():
        write_atomically(path, "\n".join([*lines, ""]).encode())


def read_policy(path: Path) -> Policy:
    """A key that is not understood is an error: a misspelt budget must not mean no budget."""
    return _policy_of(read_toml(path, _MAX_BYTES, "allow_photos = false"), path)


def change_policy(path: Path, settings: Mapping[str, object]) -> Policy:
    """The rest of the file stays as it was typed. None restores a default."""
    typed = read_toml(path, _MAX_BYTES, "allow_photos = false")
    document, changed = tomlkit.parse(toml_text(path, _MAX_BYTES)), {"format", *map(name_key, settings)}
    given = {name: value for name, value in settings.items() if value is not None}
    checked = _policy_of(given, "That cannot be set").model_dump(mode="json", exclude_unset=True)
    if unknown := changed - set(map(name_key, Policy.model_fields)):
        raise LeafcoopError(f"A policy has no setting {min(unknown)}.")
    _policy_of({key: value for key, value in typed.items() if name_key(key) == "format"}, path)
    checked["format"] = _FORMAT
    for key in [key for key in typed if name_key(key) in changed and key not in checked]:
        del document[key]
    document.update(checked)
    policy = _policy_of(document.unwrap(), path)
    write_atomically(path, tomlkit.dumps(document).encode())
    return policy


def _policy_of(typed: Mapping[str, object], path: Path | str) -> Policy:
    fields = {name_key(field): field for field in Policy.model_fields}
    values = {fields.get(name_key(key), key): value for key, value in typed.items()}
    if len(values) < len(typed):
        raise LeafcoopError(f"{path} gives a setting twice. Keep one.")
    try:
        policy = Policy.model_validate(values)
    except ValidationError as error:
        fault = first_fault(error).replace("value error, ", "")
        fault = fault.replace("extra inputs are not permitted", "there is no such setting")
        raise LeafcoopError(f"{path}: {fault}. Its settings are {', '.join(fields.values())}.") from None
    check_format(path, policy.format, _FORMAT)
    return policy


def _hex_digits(text: str) -> str:
    return re.sub("[^0-9a-f]", "", text.lower())
