"""Naming an encoder, and finding its files. Nothing here imports PyTorch, so warm runs start fast."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field

from leafcoop.config import DEFAULT_ENCODER, FIELD, FIELD_ENCODER, Place
from leafcoop.encoders import image_tower, model_hub, store
from leafcoop.encoders.manifest import PREPROCESSOR, weights_digest
from leafcoop.encoders.pinned import pin_named, pin_with
from leafcoop.encoders.runtime import is_module, probe
from leafcoop.errors import LeafcoopError, Problem, first_line
from leafcoop.progress import announce, show_progress
from leafcoop.shade.versions import FIRST, LATEST, Version
from leafcoop.sums import Arrays

UNTRAINED, PYTHON = "untrained:", "python:"
QUALITIES = {"fast": DEFAULT_ENCODER, "best": "facebook/dinov2-base", FIELD: FIELD_ENCODER}
"""The encoder that each `--quality` stands for."""

EncoderSource = Place | Callable[..., Any]

_PROBE_TOLERANCE = 0.02
"""Above what 16-bit arithmetic changes."""
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


class Preprocessing(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The whole photo is squashed to `size` by `size`, scaled to 0..1 and standardised."""

    resize: Literal["squash-bicubic"] = "squash-bicubic"
    size: int = Field(ge=8, le=2048)
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


@dataclass(frozen=True)
class Tuning:
    """Trained tensors that replace some of an encoder's own."""

    digest: str
    tensors: Arrays = field(compare=False)


class Encoder(BaseModel):
    """A frozen network that turns a photo into features."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    """A Hugging Face repository, a folder's absolute path, or `untrained:` or `python:` and a name."""
    revision: str | None
    """The repository's commit; None for a folder."""
    digest: str
    """SHA-256 of the configuration and the weights, the same wherever they are kept; else a `probe`."""
    preprocessing: Preprocessing
    pooling: Literal["whole-and-peak", "image-text"] = "whole-and-peak"
    """`image-text` begins with an image tower's own embedding, which can be compared with a text's."""
    unshade: Version | None = None
    """The version of the detector that divides strips of shade out of a photo first."""
    tuned: str | None = None
    """SHA-256 of its `tuning`, which the model keeps."""
    int8: bool = Field(default=False, exclude=True)
    """Whether a runtime may work in 8 bits. It is never stored, so a model's answers never are in 8 bits."""
    _tuning: Tuning | None = None
    _given: Any = None

    @property
    def given(self) -> Any:
        """The function, module or runtime of a `python:` encoder. A model never names code to be run."""
        if self.name.startswith(PYTHON) and self._given is None:
            raise LeafcoopError(
                f"This model was trained on the encoder {self.name}. Open it in Python, and give that "
                "encoder again: leafcoop.load(model, encoder=...)."
            )
        return self._given

    @property
    def quality(self) -> str:
        """The one by which `find_encoder` finds it again, from its name."""
        return FIELD if self.reads_text else "fast"

    @property
    def reads_text(self) -> bool:
        return self.pooling == "image-text"

    @property
    def has_later_detector(self) -> bool:
        """One that release 7e53f64 lacks."""
        return self.unshade not in (None, FIRST)

    @property
    def tuning(self) -> Tuning | None:
        if self.tuned and self._tuning is None:
            raise LeafcoopError(f"The trained weights of the encoder {self.name} are missing.")
        return self._tuning

    def tuned_to(self, tensors: Arrays) -> "Encoder":
        digest = hashlib.sha256(safetensors.numpy.save(dict(tensors))).hexdigest()
        encoder = self.model_copy(update={"tuned": digest})
        encoder._tuning = Tuning(digest, tensors)
        return encoder

    def unshading(self, version: Version = LATEST) -> "Encoder":
        return self.model_copy(update={"unshade": version})

    def quantised(self, allowed: bool = True) -> "Encoder":
        """For embedding many photos to learn from, where the rounding averages out."""
        return self.model_copy(update={"int8": allowed})

    def plain(self) -> "Encoder":
        """For a caller that deals with shade itself."""
        return self.model_copy(update={"unshade": None})

    @property
    def identity(self) -> str:
        """Equal for two encoders exactly when they give the same features, but for rounding."""
        fields = self.model_dump_json(exclude={"name", "revision"}, exclude_none=True)
        return hashlib.sha256(fields.encode()).hexdigest()

    def folder(self) -> Path | None:
        """Where its files are, if it has any. They are fetched if need be."""
        if self.name.startswith((UNTRAINED, PYTHON)):
            return None
        if received := store.find_weights(self.digest):
            return received
        folder = self.source()
        if self.reads_text and folder.is_dir():
            folder = image_tower.of(folder)
        if not folder.is_dir() or weights_digest(folder) != self.digest:
            raise LeafcoopError(
                f"The encoder at {folder} is missing or has changed since the model was trained. "
                "Give a folder with the original files by --encoder."
            )
        return folder

    def source(self) -> Path:
        """The folder that it was named by, or its repository's. An image tower is made from that."""
        return Path(self.name) if self.revision is None else model_hub.fetch(self.name, self.revision)

    def kept_at(self, place: EncoderSource) -> "Encoder":
        """The same encoder from another folder or repository, or from its Python object."""
        with show_progress(False):  # its preprocessing is already settled, so needs no warning
            other = find_encoder(place, self.preprocessing.size if callable(place) else None, self.quality)
        same = other.digest == self.digest
        if callable(place) and self.name.startswith(PYTHON):
            ours, theirs = (np.frombuffer(bytes.fromhex(each.digest), "<f2") for each in (self, other))
            same = np.allclose(ours, theirs, rtol=0, atol=_PROBE_TOLERANCE)
        if not same:
            raise LeafcoopError(
                f"--encoder {other.name} is not the encoder of this model, {self.name}: its features differ."
            )
        moved = self.model_copy(update={"name": other.name, "revision": other.revision})
        moved._given = other._given
        return moved


def find_encoder(
    given: EncoderSource | None = None, size: int | None = None, quality: str = "fast"
) -> Encoder:
    """Pin a folder, a Hugging Face `owner/name[@revision]`, a timm name, an untrained network or an object.

    `given` and `size` replace those that `quality` chooses.
    """
    if quality not in QUALITIES:
        raise LeafcoopError(f"There is no --quality {quality}. Choose {' or '.join(QUALITIES)}.")
    if size is not None and not 32 <= size <= 1024:
        raise LeafcoopError(f"--size {size}: give from 32 to 1024 pixels.")
    if quality == FIELD:
        return _image_tower(FIELD_ENCODER if given is None else given, size)
    plain = Preprocessing(size=size or 224, mean=_IMAGENET_MEAN, std=_IMAGENET_STD)
    if callable(given):
        name = PYTHON + getattr(given, "__name__", type(given).__name__)
        encoder = Encoder(name=name, revision=None, digest="", preprocessing=plain)
        # Training must not see later changes to a module, and a loaded network is known by this object.
        encoder._given = deepcopy(given) if is_module(given) else given
        return encoder.model_copy(update={"digest": probe(encoder).astype("<f2").tobytes().hex()})
    name = QUALITIES[quality] if given is None else os.fspath(given)
    if name.startswith(UNTRAINED):
        digest = hashlib.sha256(name.encode()).hexdigest()
        return Encoder(name=name, revision=None, digest=digest, preprocessing=plain)
    if Path(name).expanduser().is_dir():
        folder = Path(name).expanduser().resolve()
        source, revision = str(folder), None
        if image_tower.is_one(folder):
            return _image_tower(folder, size)
    elif (pin := pin_named(name, towers=False)) and store.find(pin.digest):
        return Encoder(name=pin.repository, revision=pin.revision, digest=pin.digest, preprocessing=plain)
    else:
        source, _, wanted = name.partition("@")
        if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
            source = _timm_repository(source)
        folder = model_hub.fetch(source, pin.revision if pin else wanted or None)
        revision = folder.name
    digest = weights_digest(folder)
    if pin_with(digest) and not (folder / PREPROCESSOR).is_file():
        return Encoder(name=source, revision=revision, digest=digest, preprocessing=plain)
    try:
        stated = is_timm(folder) or model_hub.has_preprocessor(folder, source, revision)
        preprocessing = _preprocessing(folder)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise LeafcoopError(
            f"--encoder {name}: its configuration is not that of a vision model ({error}). "
            f"Name one such as {DEFAULT_ENCODER}."
        ) from error
    preprocessing = preprocessing.model_copy(update={"size": size or preprocessing.size})
    if not stated:
        message = (
            f"The encoder {name} has no {PREPROCESSOR}, so it gets photos of {preprocessing.size} pixels "
            f"with ImageNet's mean and deviation. If it was trained otherwise, put that file in {folder}."
        )
        announce([Problem("no_preprocessor", message)])
    return Encoder(name=source, revision=revision, digest=digest, preprocessing=preprocessing)


def _image_tower(given: EncoderSource, size: int | None) -> Encoder:
    """From a SigLIP repository or folder, or from a folder that holds its image tower already."""
    name = PYTHON if callable(given) else os.fspath(given)
    source, _, wanted = name.partition("@")
    revision: str | None
    if Path(name).expanduser().is_dir():
        source, revision = str(Path(name).expanduser().resolve()), None
        folder = image_tower.of(Path(source))
    elif (pin := pin_named(name)) and pin.is_tower and (kept := store.find(pin.digest)):
        revision, folder = pin.revision, kept
    elif re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        whole = model_hub.fetch(source, pin.revision if pin else wanted or None)
        model_hub.has_preprocessor(whole, source, whole.name)
        revision, folder = whole.name, image_tower.of(whole)
    else:
        raise LeafcoopError(image_tower.NOT_SIGLIP)
    stated = image_tower.description(folder)
    if size not in (None, stated.size):
        raise LeafcoopError(f"--size {size}: the encoder {source} takes only {stated.size} pixels.")
    preprocessing = Preprocessing(size=stated.size, mean=stated.mean, std=stated.std)
    digest = weights_digest(folder)
    return Encoder(
        name=source, revision=revision, digest=digest, preprocessing=preprocessing, pooling="image-text"
    )


def does_not_run(encoder: Encoder, error: Exception) -> LeafcoopError:
    return LeafcoopError(
        f"The encoder {encoder.name} does not run as a vision model without code of its own, at "
        f"{encoder.preprocessing.size} pixels ({first_line(error)}). Choose another by --encoder."
    )


def is_timm(folder: Path) -> bool:
    return "pretrained_cfg" in json.loads((folder / "config.json").read_bytes())


def _timm_repository(name: str) -> str:
    import timm

    try:
        configuration = timm.get_pretrained_cfg(name)
    except RuntimeError:  # a known network with an unknown tag
        configuration = None
    if configuration is None or not configuration.hf_hub_id:
        raise LeafcoopError(
            f"--encoder {name} is neither a folder nor a pretrained timm model. "
            f"Name one such as resnet18.a1_in1k or {DEFAULT_ENCODER}."
        )
    return str(configuration.hf_hub_id)


def _preprocessing(folder: Path) -> Preprocessing:
    config = json.loads((folder / "config.json").read_bytes())
    if is_timm(folder):
        given = config["pretrained_cfg"]
        return Preprocessing(size=given["input_size"][-1], mean=given["mean"], std=given["std"])
    path = folder / PREPROCESSOR
    given = json.loads(path.read_bytes()) if path.is_file() else {}
    size = given.get("crop_size") if given.get("do_center_crop") else None
    return Preprocessing(
        size=_side(size or given.get("size") or config.get("image_size") or 224),
        mean=given.get("image_mean", _IMAGENET_MEAN),
        std=given.get("image_std", _IMAGENET_STD),
    )


def _side(size: Any) -> int:
    return int(size.get("height") or size["shortest_edge"]) if isinstance(size, dict) else int(size)
