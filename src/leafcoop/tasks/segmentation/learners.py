"""A class for each pixel: a small network on top of the `oneshot` head, or DeepLabV3+."""

from pathlib import Path

import numpy as np
import torch

from leafcoop.data.examples import Examples
from leafcoop.data.masks import IGNORED
from leafcoop.encoders.devices import moved
from leafcoop.federation.plan import Plan
from leafcoop.sums import Array, Arrays, Shapes, add_prefix, strip_prefix
from leafcoop.tasks.segmentation import closed_form
from leafcoop.tasks.segmentation.closed_form import sample
from leafcoop.tasks.segmentation.head_module import PixelHead, Refiner
from leafcoop.tasks.segmentation.inference import view
from leafcoop.tasks.segmentation.module import DeepLab
from leafcoop.tasks.segmentation.tiling import side_for
from leafcoop.training.batches import Batch, Pictures
from leafcoop.training.learner import Learner, Output

_PLACES = 1024


class PixelLearner(Learner):
    @staticmethod
    def fixed_shapes(plan: Plan) -> Shapes:
        return add_prefix("base", closed_form.shapes_of(plan))

    def _build(self) -> None:
        plan = self.plan
        refiner = Refiner(plan.classes, plan.features, self.hidden_units, closed_form.components_of(plan))
        self.head = PixelHead(refiner)

    def _load_fixed(self, arrays: Arrays) -> None:
        self.head.fix(strip_prefix("base", arrays), self.device.name)

    def batch(
        self, examples: Examples, rows: Array, weights: Array, random: np.random.Generator, training: bool
    ) -> Batch:
        pixels, patches, masks = zip(
            *(view(examples, path, self.encoder) for path in examples.paths[rows]), strict=True
        )
        places, shares = map(np.array, zip(*(sample(mask, _PLACES, random) for mask in masks), strict=True))
        targets = np.take_along_axis(np.reshape(masks, (len(rows), -1)), places, axis=1) * (shares > 0)
        return Batch(
            torch.from_numpy(np.concatenate(pixels)),
            torch.from_numpy(targets).long(),
            torch.from_numpy(shares * weights[:, None]).float(),
            patches=torch.from_numpy(np.concatenate(patches)),
            places=torch.from_numpy(places),
        )

    def forward(self, batch: Batch) -> Output:
        assert batch.patches is not None and batch.places is not None
        return Output(*self.head.at(batch.inputs, batch.patches, batch.places))


class TileLearner(Learner):
    """Each photo gives a tile of half its side, around a pixel of a class that is drawn evenly."""

    @staticmethod
    def fixed_shapes(plan: Plan) -> Shapes:
        return {}

    def _build(self) -> None:
        self.network = DeepLab(self.encoder, self.plan.classes, self.device)

    def _load_fixed(self, arrays: Arrays) -> None:
        """All of it is trained, or comes with the encoder."""

    def batch(
        self, examples: Examples, rows: Array, weights: Array, random: np.random.Generator, training: bool
    ) -> Batch:
        side = side_for(self.encoder.preprocessing.size)
        size = 16 * -(-side // 32)
        pictures = Pictures.of(examples, rows, side, self.shade_aware)
        assert pictures.masks is not None
        corners = np.array([corner_of_tile(mask, size, random) for mask in pictures.masks.numpy()])
        pictures = pictures.cut(corners, size).to(self.device.name)
        pictures = pictures.prepared(self.recipe, random, training)
        assert pictures.masks is not None
        labelled = pictures.masks != IGNORED
        shares = moved(torch.from_numpy(weights), self.device.name) / labelled.sum(dim=(1, 2)).clamp(min=1)
        targets = pictures.masks.long() * labelled
        return Batch(pictures.pixels, targets, labelled * shares[:, None, None], pictures.known)

    def forward(self, batch: Batch) -> Output:
        pixels, shade = self._without_shade(batch)
        logits, decoded, patches = self.network(pixels)
        return Output(logits, decoded, patches, shade, dice_loss(logits, batch) if self.training else None)

    @torch.no_grad()
    def predict(self, examples: Examples, path: Path) -> tuple[Array, Array]:
        """A whole photo's logits (class, row, column), and its patches as a batch of one."""
        pixels = torch.from_numpy(examples.pixels.of([path], side_for(self.encoder.preprocessing.size)))
        pixels = pixels.to(self.device.name)
        logits, _, patches = self.network(self.shade_removal(pixels)[0] if self.shade_removal else pixels)
        return logits[0].cpu().numpy(), patches.float().cpu().numpy()


def dice_loss(logits: torch.Tensor, batch: Batch) -> torch.Tensor:
    """One less the classes' mean soft Dice score (Milletari et al. 2016). A rare class counts fully."""
    scored, classes = batch.weights[:, None] > 0, torch.arange(logits.shape[1], device=logits.device)
    said, true = logits.softmax(dim=1) * scored, (batch.targets[:, None] == classes[:, None, None]) * scored
    both, total = (said * true).sum(dim=(0, 2, 3)), (said + true).sum(dim=(0, 2, 3))
    return 1 - ((2 * both + 1) / (total + 1)).mean()


def corner_of_tile(mask: Array, size: int, random: np.random.Generator) -> Array:
    """The top and left of a tile that holds a random pixel of a random one of the mask's classes."""
    present = np.flatnonzero(np.bincount(mask.ravel())[:IGNORED])
    chosen = np.flatnonzero(mask == (random.choice(present) if len(present) else IGNORED))
    pixel = np.array(divmod(random.choice(chosen), len(mask)))
    return np.asarray((pixel - random.integers(size, size=2)).clip(0, len(mask) - size))
