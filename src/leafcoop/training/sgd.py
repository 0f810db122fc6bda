"""A farm's SGD, or Adam, within one round."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor, nn

from leafcoop.config import Recipe
from leafcoop.data.examples import Examples
from leafcoop.sums import Array
from leafcoop.training.batches import Batch
from leafcoop.training.learner import Learner, Output

Penalty = Callable[[Batch, Output], Tensor]
"""A further loss."""
_WITH_BATCH_NORM, _WITHOUT = (1.0, 0.2), (0.5, 0.025)
"""Adam's rate is multiplied by these in the encoder, and in the new layers. A transformer bears less."""


def one_of_each(examples: Examples, random: np.random.Generator) -> tuple[Array, Array]:
    """A random file of each photograph, and the photograph's weight at this farm."""
    order = random.permutation(len(examples))
    _, first, photograph = np.unique(examples.photographs[order], return_index=True, return_inverse=True)
    return order[first], np.bincount(photograph, examples.weights[order]).astype(np.float32)


def batches(examples: Examples, recipe: Recipe, random: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """Rows and their weights. An epoch sees each photograph once, or draws as many, evenly by class."""

    def epoch() -> Iterator[tuple[Array, Array]]:
        rows, weights = one_of_each(examples, random)
        if recipe.balanced:
            chances = weights / np.bincount(examples.labels[rows], weights)[examples.labels[rows]]
            order = random.choice(len(rows), len(rows), p=chances / chances.sum())
            weights = np.ones_like(weights)
        else:
            order = random.permutation(len(rows))
        # A last batch of one photo joins the one before, as BatchNorm needs two.
        for part in np.split(order, range(recipe.batch, len(order) - 1, recipe.batch)):
            yield rows[part], weights[part]

    epochs = (count() if recipe.local_steps else range(recipe.local_epochs)) if len(examples) else ()
    return islice((batch for _ in epochs for batch in epoch()), recipe.local_steps)


def train(
    learner: Learner,
    examples: Examples,
    recipe: Recipe,
    rate: float,
    penalty: Penalty | None,
    random: np.random.Generator,
) -> tuple[float, int]:
    """Returns the mean loss on the way, and the number of steps. The optimiser starts afresh each round."""
    optimiser = _optimiser(learner, recipe, rate)
    scaler = torch.amp.GradScaler(learner.device.name) if learner.device.reduced == torch.float16 else None
    losses, seen = [], []
    for rows, shares in batches(examples, recipe, random):
        learner.training_mode(len(rows))
        batch = learner.batch(examples, rows, shares, random, training=True)
        output = learner(batch)
        loss = _loss(output, batch) / shares.sum().item()
        loss = loss if output.dice is None else loss + output.dice
        _step(optimiser, scaler, loss + penalty(batch, output) if penalty else loss)
        losses.append(loss.detach())  # to read it now would make the next batch wait for a GPU
        seen.append(shares.sum().item())
        del output, loss  # a scaled step keeps their graph
    return float(np.average(torch.stack(losses).tolist(), weights=seen)) if losses else 0.0, len(losses)


def _optimiser(learner: Learner, recipe: Recipe, rate: float) -> torch.optim.Optimizer:
    """Adam moves each weight by about its rate, so that is given as a share of the weights' size.

    One network's pretrained weights can be ten times another's, and no absolute rate would suit both.
    """
    weights = [weight for weight in learner.parameters() if weight.requires_grad]
    if recipe.optimiser != "adam":
        return torch.optim.SGD(weights, rate, momentum=recipe.momentum, foreach=True)
    encoder = learner.encoder_parameters
    others = {*weights} - {*encoder}
    normed = any(isinstance(module, nn.BatchNorm2d) for module in learner.modules())
    pretrained, new = _WITH_BATCH_NORM if normed else _WITHOUT
    groups = [{"params": [weight for weight in weights if weight in others], "lr": rate * new}]
    if matrices := [weight.detach() for weight in encoder if weight.ndim > 1]:
        squares = torch.stack([each.square().sum() for each in matrices]).sum().item()
        size = math.sqrt(squares / sum(map(torch.numel, matrices)))
        groups.append({"params": encoder, "lr": rate * pretrained * size})
    return torch.optim.Adam(groups, foreach=True)


def _step(optimiser: torch.optim.Optimizer, scaler: torch.amp.GradScaler | None, loss: Tensor) -> None:
    """With loss scaling, so that small gradients do not round to zero in float16.

    A scaler skips a step whose gradients overflow, and halves its scale. A round may have only a few steps,
    so the backward pass is repeated at the new scale. What overflows unscaled has diverged, and must show.
    """
    while scaler and (scale := scaler.get_scale()) > 1:
        optimiser.zero_grad()
        scaler.scale(loss).backward(retain_graph=True)
        scaler.step(optimiser)
        scaler.update()
        if scaler.get_scale() >= scale:
            return
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


@torch.no_grad()
def evaluate(learner: Learner, examples: Examples) -> tuple[float, float, float]:
    """Summed over one file of each photograph: the loss, those diagnosed rightly, and their weight."""
    learner.eval()
    random = np.random.default_rng(0)
    rows, weights = one_of_each(examples, random)
    sums, step = [], 4096 if learner.on_features else max(learner.recipe.batch, 16)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        batch = learner.batch(examples, rows[part], weights[part], random, training=False)
        output = learner(batch)
        hits = (batch.weights * (output.logits.argmax(dim=1) == batch.targets)).sum()
        sums.append(torch.stack([_loss(output, batch), hits]))
    loss, right = map(sum, torch.stack(sums, dim=1).tolist()) if sums else (0.0, 0.0)
    return loss, right, float(weights.sum())


@contextmanager
def repeatable(learner: Learner, seed: int, number: int) -> Iterator[np.random.Generator]:
    """Randomness from the seed and the round alone, so that neither a resume nor the farms' order matters."""
    random, threads = np.random.default_rng([seed, number]), torch.get_num_threads()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(random.integers(2**63)))
        torch.set_num_threads(1 if learner.on_features else threads)  # a head is too small to share out
        try:
            yield random
        finally:
            torch.set_num_threads(threads)


def _loss(output: Output, batch: Batch) -> Tensor:
    return (nn.functional.cross_entropy(output.logits, batch.targets, reduction="none") * batch.weights).sum()
