"""The `EncoderRuntime` interface, and the runtimes that leafcoop has. Importing this loads no network."""

import os
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leafcoop.errors import LeafcoopError
from leafcoop.sums import Array, normalised

if TYPE_CHECKING:
    from leafcoop.encoders.spec import Encoder

_OVERRIDES = ("LEAFCOOP_DEVICE", "LEAFCOOP_PRECISION")


class EncoderRuntime(ABC):
    """What turns pixels into features. Give `train` one of your own to have its features cached."""

    @property
    def identity(self) -> str | None:
        """Equal only for the same weights, preprocessing and precision. With None, nothing is cached."""
        return None

    @property
    def batch_size(self) -> int:
        return 16

    @abstractmethod
    def __call__(self, pixels: Array) -> Array:
        """From uint8 [photo, row, column, RGB] to floats [photo, feature]."""


@dataclass(frozen=True)
class TorchRuntime(EncoderRuntime):
    """On the best device at hand. PyTorch is imported only for a photo that the cache lacks."""

    encoder: "Encoder"

    @property
    def identity(self) -> str | None:
        """A computer's own choice of precision stays the same, so it is named only if it is overridden."""
        if self.encoder.given is not None:
            return None
        if any(map(os.environ.get, _OVERRIDES)):
            from leafcoop.encoders.devices import choose_device

            if (reduced := choose_device().reduced) != choose_device(overridden=False).reduced:
                return f"{self.encoder.identity} {reduced or 'full'}"
        return self.encoder.identity

    @property
    def batch_size(self) -> int:
        from leafcoop.encoders.devices import choose_device

        return choose_device().batch_size

    def __call__(self, pixels: Array) -> Array:
        from leafcoop.encoders.pytorch import frozen_network

        features = frozen_network(self.encoder).features(pixels)
        if not np.isfinite(features).all():
            raise LeafcoopError(
                f"The encoder {self.encoder.name} gave values that are not numbers. "
                "Set LEAFCOOP_PRECISION=full, or choose another by --encoder."
            )
        return features


@dataclass(frozen=True)
class _GivenRuntime(EncoderRuntime):
    """A user's function or runtime, with its features checked and scaled to length 1."""

    encoder: "Encoder"

    @property
    def identity(self) -> str | None:
        own = self.encoder.given.identity if isinstance(self.encoder.given, EncoderRuntime) else None
        return own and f"{self.encoder.identity} {own}"

    @property
    def batch_size(self) -> int:
        return getattr(self.encoder.given, "batch_size", super().batch_size)

    def __call__(self, pixels: Array) -> Array:
        if self.encoder.unshade:
            raise LeafcoopError(f"Removing shade takes a PyTorch module, and {self.encoder.name} is none.")
        features = np.asarray(self.encoder.given(pixels), np.float32)
        is_table = features.ndim == 2 and len(features) == len(pixels) and features.shape[1] >= 2
        if not (is_table and np.isfinite(features).all()):
            raise LeafcoopError(
                f"The encoder {self.encoder.name} must give a row of two or more finite numbers for each "
                f"photo. For {len(pixels)} photos it gave an array of shape {features.shape}."
            )
        return normalised(features, 1e-12)


def runtime_for(encoder: "Encoder") -> EncoderRuntime:
    in_pytorch = encoder.given is None or is_module(encoder.given)
    return TorchRuntime(encoder) if in_pytorch else _GivenRuntime(encoder)


def is_module(given: object) -> bool:
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].nn.Module)


def probe(encoder: "Encoder") -> Array:
    """Sixteen numbers that follow from the features of four fixed pictures.

    No digest can cover a function's code and all that it reads, so these tell one encoder from another.
    """
    size = encoder.preprocessing.size
    waves = np.sin(np.outer(np.arange(1, 13), np.arange(size)) * 9 / size).reshape(4, 3, size).mT
    colours = np.array([[60, 170, 50], [180, 80, 40], [150, 160, 190], [50, 45, 110]])[:, None, None]
    pixels = (colours + 40 * waves[:, :, None] * waves[::-1, None]).astype(np.uint8, order="C")
    features = runtime_for(encoder)(pixels)
    return np.asarray(features @ np.cos(np.outer(np.arange(features.shape[1]) ** 2, [1, 2, 3, 4]))).ravel()
