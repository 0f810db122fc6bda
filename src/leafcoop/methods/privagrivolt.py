"""PrivAgriVolt, Algorithm 1: FedAvg with a shade normaliser, shadow consistency and shared prototypes.

The normaliser is part of the learner. Prototypes are summed from the embeddings of a round's own batches,
in the same upload as the update, so they are clipped, noised and masked with it.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from leafcoop.config import Recipe
from leafcoop.data.examples import Examples
from leafcoop.federation.plan import Context
from leafcoop.methods import Architecture
from leafcoop.methods.fedavg import FedAvg, LocalUpdate
from leafcoop.sums import Array, Arrays, Shapes

if TYPE_CHECKING:
    from torch import Tensor

    from leafcoop.data.dataset import Dataset
    from leafcoop.data.folders import Farm
    from leafcoop.training.batches import Batch
    from leafcoop.training.learner import Output
    from leafcoop.training.sgd import Penalty

PROTOTYPES = "prototypes"
_SUMS, _COUNTS = "prototype sums", "prototype counts"
_EPSILON = 1e-6
_LEAST_REGION = 0.02
"""Below this share of shade, or of light, a photo has no two regions to compare."""
_PRIVATE_LENGTH = 0.3
"""Under noise, the prototypes' length as a share of the update's."""


class PrivAgriVolt(FedAvg):
    """FedAvg with a shade normaliser, a shadow-consistency loss and shared prototypes."""

    settings = ("normaliser", "consistency", "shade_masks", "contrast", "temperature", "prototype_rate")
    architecture = Architecture(hidden_layer=True, shade_aware=True)
    default_noise = {"unit": "farm", "schedule": "decaying"}
    any_optimiser = True

    def prepare(self, dataset: "Dataset", farms: Sequence["Farm"], recipe: Recipe) -> "Dataset":
        """The farms' own panels guide the estimate of shade, unless the renderer brings its own."""
        if recipe.train == "head" or recipe.render:
            return dataset
        from leafcoop.shade.geometry import with_sites

        return with_sites(dataset, farms)

    def algorithm(self, context: Context) -> str:
        """Both of its parts for shade work on pixels, which a head never sees."""
        recipe, sgd = context.plan.recipe, super().algorithm(context)
        if recipe.train != "head":
            return sgd
        normaliser = "the shade detector in place of a normaliser" if recipe.normaliser else "no normaliser"
        return f"{sgd}, with {normaliser} and no shadow-consistency loss"

    def penalty(self, context: Context, examples: Examples, received: Arrays) -> "Penalty":
        return _Objective(context, examples, received)

    def extra_reads(self, context: Context) -> Shapes:
        plan = context.plan
        shape = plan.classes, context.hidden_units or plan.features
        return {PROTOTYPES: shape} if plan.recipe.contrast else {}

    def extra_shapes(self, context: Context) -> Shapes:
        if not (shape := self.extra_reads(context).get(PROTOTYPES)):
            return {}
        return {_SUMS: shape} if context.plan.privacy_unit else {_SUMS: shape, _COUNTS: shape[:1]}

    def extra_upload(self, context: Context, update: LocalUpdate) -> Arrays:
        plan, objective = context.plan, update.penalty
        assert isinstance(objective, _Objective)
        sums, counts = objective.sums.cpu().numpy(), objective.counts.cpu().numpy()
        if not plan.recipe.contrast:
            return {}
        if not plan.privacy_unit:
            return {_SUMS: sums, _COUNTS: counts}
        # Each class's direction alone, sized to take a fixed part of whatever norm the upload is clipped to.
        length = _PRIVATE_LENGTH * float(np.linalg.norm(update.change)) / math.sqrt(plan.classes)
        return {_SUMS: length * sums / (np.linalg.norm(sums, axis=-1, keepdims=True) + _EPSILON)}

    def aggregate(self, context: Context, state: Arrays, total: Arrays) -> Arrays:
        plan, changed = context.plan, super().aggregate(context, state, total)
        if _SUMS not in total:
            return changed
        counts = np.linalg.norm(total[_SUMS], axis=1) if plan.privacy_unit else total[_COUNTS]
        moved = moving_average(state[PROTOTYPES], total[_SUMS], counts, plan.recipe.prototype_rate)
        return {**changed, PROTOTYPES: moved}


def regions(patches: "Tensor", shade: "Tensor") -> tuple["Tensor", "Tensor"]:
    """Equation 14: each photo's mean features in shade and in light."""
    rows, columns = (_area_weights(shade, axis, patches.shape[axis]) for axis in (-2, -1))
    small = rows @ shade[:, None] @ columns.T
    shaded, lit = (
        (part * patches).sum(dim=(2, 3)) / (part.sum(dim=(2, 3)) + _EPSILON) for part in (small, 1 - small)
    )
    return shaded, lit


def _area_weights(shade: "Tensor", axis: int, cells: int) -> "Tensor":
    """Adaptive average pooling as a matrix (cell, pixel). On MPS, PyTorch's own needs sizes that divide."""
    import torch

    pixels, device = shade.shape[axis], shade.device
    pixel, cell = torch.arange(pixels, device=device), torch.arange(cells, device=device)[:, None]
    overlaps = ((pixel + 1) * cells > cell * pixels) & (pixel * cells < (cell + 1) * pixels)
    return (overlaps / overlaps.sum(dim=1, keepdim=True)).to(shade.dtype)


def consistency(patches: "Tensor", shade: "Tensor") -> "Tensor":
    """Equation 15, as a mean over the photos that have both shade and light."""
    from torch.nn import functional

    mixed = (shade.mean(dim=(1, 2)) - 0.5).abs() < 0.5 - _LEAST_REGION
    losses = 1 - functional.cosine_similarity(*regions(patches.float(), shade), eps=_EPSILON)
    return (losses * mixed).sum() / mixed.sum().clamp(min=1)


def contrast(
    embeddings: "Tensor", labels: "Tensor", weights: "Tensor", prototypes: "Tensor", temperature: float
) -> "Tensor":
    """Equation 16, as a weighted mean. A class with no prototype yet is neither a target nor a rival."""
    from torch.nn import functional

    present = prototypes.any(dim=1)
    cosines = (
        functional.normalize(embeddings, eps=_EPSILON) @ functional.normalize(prototypes, eps=_EPSILON).T
    )
    losses = functional.cross_entropy(
        (cosines / temperature).masked_fill(~present, -1e4), labels, reduction="none"
    )
    weights = weights * present[labels]
    return losses @ weights / weights.sum().clamp(min=_EPSILON)


def class_sums(
    embeddings: "Tensor", labels: "Tensor", weights: "Tensor", classes: int
) -> tuple["Tensor", "Tensor"]:
    """Equation 17."""
    from torch.nn import functional

    membership = functional.one_hot(labels, classes) * weights[:, None]
    return membership.T @ embeddings, membership.sum(dim=0)


def moving_average(prototypes: Array, sums: Array, counts: Array, rate: float) -> Array:
    """Equation 18. A class that the round lacks keeps its prototype."""
    moved = (1 - rate) * prototypes + rate * sums / (counts[:, None] + _EPSILON)
    return np.where(counts[:, None] > _EPSILON, moved, prototypes).astype(np.float32)


class _Objective:
    """The two further terms of equation 19. It also keeps the sums of equation 17."""

    def __init__(self, context: Context, examples: Examples, received: Arrays) -> None:
        import torch

        self._recipe, device = context.plan.recipe, context.learner.device.name
        self._background = examples.masks.background if examples.masks else None
        given = received.get(PROTOTYPES, np.zeros((0, 0)))
        self._prototypes = torch.tensor(given, dtype=torch.float32, device=device)
        if self._background is not None and len(given):
            self._prototypes[self._background] = 0  # noise would give it one
        self.sums, self.counts = torch.zeros_like(self._prototypes), self._prototypes.new_zeros(len(given))

    def __call__(self, batch: "Batch", output: "Output") -> "Tensor":
        import torch

        recipe, loss = self._recipe, output.logits.new_zeros(())
        if recipe.consistency and output.patches is not None and output.shade is not None:
            loss = loss + recipe.consistency * consistency(output.patches, output.shade)
        if recipe.contrast:
            embeddings, labels, weights = _rows(batch, output.representation.float())
            weights = weights if self._background is None else weights * (labels != self._background)
            pull = contrast(embeddings, labels, weights, self._prototypes, recipe.temperature)
            loss = loss + recipe.contrast * pull
            # Only directions are compared, and unit vectors stay within the range of fixed point.
            directions = torch.nn.functional.normalize(embeddings.detach())
            sums, counts = class_sums(directions, labels, weights, len(self.sums))
            self.sums += sums
            self.counts += counts
        return loss


def _rows(batch: "Batch", representation: "Tensor") -> tuple["Tensor", "Tensor", "Tensor"]:
    """An embedding, a label and a weight for each photo, or for each pixel of the representation."""
    labels, weights = batch.targets, batch.weights
    if representation.ndim == 4:
        step = labels.shape[-1] // representation.shape[-1]
        labels, weights = (
            each[:, step // 2 :: step, step // 2 :: step] for each in (labels, weights * step**2)
        )
    return representation.movedim(1, -1).flatten(0, -2), labels.flatten(), weights.flatten()
