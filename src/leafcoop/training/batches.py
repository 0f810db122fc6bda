"""A few photos as a learner takes them: cut, turned and shaded, with their masks moving alike."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from leafcoop.config import Recipe
from leafcoop.data.examples import Examples
from leafcoop.encoders.devices import moved
from leafcoop.shade.geometry import CODE_SIZE, conditions_of
from leafcoop.shade.removal import ShadeHints
from leafcoop.sums import Array
from leafcoop.training.shading import shade_for

_GREY = 128
_WITHOUT_SITE = 0.5
"""The share of training photos whose geometry is withheld, since a saved model must do without it."""


@dataclass(frozen=True)
class _Tensors:
    def to(self, device: str) -> Self:
        def there(part: object) -> object:
            if isinstance(part, ShadeHints):
                return ShadeHints(
                    moved(part.code, device), *(p if p is None else moved(p, device) for p in part[1:])
                )
            return moved(part, device) if isinstance(part, Tensor) else part

        return replace(self, **{name: there(part) for name, part in vars(self).items()})


@dataclass(frozen=True)
class Batch(_Tensors):
    inputs: Tensor
    """Features, or pixels: photo, row, column, RGB of 0..255."""
    targets: Tensor
    """A class for each photo, or for each of its pixels."""
    weights: Tensor
    """For each target. A photo's add up to its weight, and an ignored pixel has none."""
    known: ShadeHints | None = None
    patches: Tensor | None = None
    places: Tensor | None = None
    """With `patches`, for the pixel head: which pixels the targets are of."""


@dataclass(frozen=True)
class Pictures(_Tensors):
    """Planes of one size, each with photo, row and column first."""

    pixels: Tensor
    masks: Tensor | None = None
    known: ShadeHints | None = None

    @classmethod
    def of(cls, examples: Examples, rows: Array, side: int, with_sites: bool) -> "Pictures":
        paths = examples.paths[rows]
        masks = torch.from_numpy(examples.masks.of(paths, side)) if examples.masks else None
        known = None
        if with_sites and examples.sites:
            # A real site's code stays zero: its panels and its sun could be read back from the update.
            priors = torch.from_numpy(np.array([_prior(examples, path, side) for path in paths]))
            known = ShadeHints(torch.zeros(len(paths), CODE_SIZE), priors)
        return cls(torch.from_numpy(examples.pixels.of(paths, side)), masks, known)

    def cut(self, corners: Array, size: int) -> "Pictures":
        def tiles(planes: Tensor) -> Tensor:
            pairs = zip(planes, corners, strict=True)
            return torch.stack([plane[top : top + size, left : left + size] for plane, (top, left) in pairs])

        known = self.known
        known = known._replace(prior=tiles(known.prior)) if known and known.prior is not None else known
        return Pictures(tiles(self.pixels), None if self.masks is None else tiles(self.masks), known)

    def prepared(self, recipe: Recipe, random: np.random.Generator, training: bool) -> "Pictures":
        """Shade comes after augmentation, so that its strips stay straight."""
        pictures = self.augmented(random) if training and recipe.augment else self
        if training and recipe.erase:
            pictures = replace(pictures, pixels=erased(pictures.pixels, random))
        pictures = pictures._shaded(recipe, random, training) if recipe.render else pictures
        if not (training and (known := pictures.known) and known.prior is not None):
            return pictures
        withheld = self._beside(random.random(len(self.pixels)) < _WITHOUT_SITE)
        prior = known.prior.masked_fill(withheld[:, None, None], math.nan)
        return replace(pictures, known=ShadeHints(known.code * ~withheld[:, None], prior, known.mask))

    def augmented(self, random: np.random.Generator) -> "Pictures":
        """Each photo turned, perhaps mirrored, cropped to 70-100% of its side, and relit by up to 20%."""
        photos, height, width, _ = self.pixels.shape
        angle, side = random.uniform(0, 2 * math.pi, photos), random.uniform(0.7, 1, photos)
        cos, sin, mirror = side * np.cos(angle), side * np.sin(angle), random.choice([-1, 1], photos)
        across, down = random.uniform(-1, 1, (2, photos)) * (1 - side)
        matrices = np.array([[mirror * cos, -sin, across], [mirror * sin, cos, down]], np.float32)
        grid = functional.affine_grid(
            self._beside(matrices.transpose(2, 0, 1)), [photos, 1, height, width], False
        )

        def warped(planes: Tensor, mode: str) -> Tensor:
            return functional.grid_sample(planes.float(), grid, mode, "reflection", align_corners=False)

        light = self._beside(random.uniform(0.8, 1.2, (photos, 1, 1, 1)).astype(np.float32))
        pixels = (warped(self.pixels.permute(0, 3, 1, 2), "bilinear") * light).clamp(0, 255)
        masks, known = self.masks, self.known
        masks = None if masks is None else warped(masks[:, None], "nearest")[:, 0].byte()
        if known and known.prior is not None:
            known = known._replace(prior=warped(known.prior[:, None], "bilinear")[:, 0])
        return Pictures(pixels.permute(0, 2, 3, 1).contiguous(), masks, known)

    def _shaded(self, recipe: Recipe, random: np.random.Generator, training: bool) -> "Pictures":
        """As `renderer.render`."""
        photos, height, width, _ = self.pixels.shape
        shade = shade_for(photos, (height, width), recipe, random, training)
        planes, kept, code = (self._beside(shade[name]) for name in ("planes", "kept", "code"))
        mask, given, prior, glints = (planes / 255).unbind(dim=1)
        light = 1 - (1 - kept[:, None, None]) * mask[..., None]
        pixels = (self.pixels * light + 255 * glints[..., None]).round().clamp(max=255)
        hints = ShadeHints(code, prior, None if recipe.shade_masks == "hybrid" else given)
        return Pictures(pixels, self.masks, hints)

    def _beside(self, array: Array) -> Tensor:
        """On the pixels' device."""
        return moved(torch.from_numpy(array.copy()), self.pixels.device)


def _prior(examples: Examples, path: Path, side: int) -> Array:
    def cast() -> Array:
        prior = conditions_of(path, examples.sites.get(path), side).prior
        return np.full((side, side), np.nan, np.float32) if prior is None else prior.astype(np.float32)

    return examples.pixels.kept((path, side, "prior"), cast)


def erased(pixels: Tensor, random: np.random.Generator) -> Tensor:
    """Half of the photos lose a rectangle of 15-50% of each side."""
    pixels, sides = pixels.clone(), np.array(pixels.shape[1:3])
    for at in np.flatnonzero(random.random(len(pixels)) < 0.5).tolist():
        height, width = size = np.rint(sides * random.uniform(0.15, 0.5, 2)).astype(int)
        top, left = random.integers(sides - size + 1)
        pixels[at, top : top + height, left : left + width] = _GREY
    return pixels
