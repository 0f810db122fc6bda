"""A class for each photo.

The logits are those of a fixed linear *base* plus a trained part that starts at zero. With the `oneshot`
solution as the base, training starts exactly there.
"""

import math

import numpy as np
import torch
from torch import nn

from leafcoop.data.examples import Examples
from leafcoop.encoders.pytorch import Network
from leafcoop.federation.plan import Plan
from leafcoop.sums import Array, Arrays, Shapes
from leafcoop.tasks.classification.head import Head, Hidden
from leafcoop.training.batches import Batch, Pictures
from leafcoop.training.learner import Learner, Output, as_array


class PhotoLearner(Learner):
    @staticmethod
    def fixed_shapes(plan: Plan) -> Shapes:
        classes, features = plan.classes, plan.features
        return {"base.weights": (classes, features), "base.bias": (classes,), "middle": (features,)}

    def _build(self) -> None:
        plan, units = self.plan, self.hidden_units
        self.on_features = plan.recipe.train == "head"
        self.network = None if plan.recipe.train == "head" else Network(self.encoder.plain(), self.device)
        torch.manual_seed(plan.seed)  # loading a network may draw from it
        self.linear = nn.Linear(plan.features, plan.classes)
        self.hidden = nn.Sequential(nn.Linear(plan.features, units), nn.BatchNorm1d(units)) if units else None
        self.output = nn.Linear(units, plan.classes, bias=False) if units else None
        for layer in filter(None, (self.linear, self.output)):
            for weight in layer.parameters():
                nn.init.zeros_(weight)
        # Features have length 1. At this scale they are as large as a network's own, which rates assume.
        self._scale = math.sqrt(plan.features)

    def _load_fixed(self, arrays: Arrays) -> None:
        self._fixed = {
            name: torch.tensor(arrays[name], dtype=torch.float32, device=self.device.name)
            for name in self.fixed_shapes(self.plan)
        }

    def batch(
        self, examples: Examples, rows: Array, weights: Array, random: np.random.Generator, training: bool
    ) -> Batch:
        targets = torch.from_numpy(examples.labels[rows]), torch.from_numpy(weights)
        if self.network is None:
            return Batch(torch.from_numpy(examples.features[rows]), *targets)
        pictures = Pictures.of(examples, rows, self.encoder.preprocessing.size, self.shade_aware)
        pictures = pictures.to(self.device.name).prepared(self.recipe, random, training)
        return Batch(pictures.pixels, *targets, pictures.known).to(self.device.name)

    def forward(self, batch: Batch) -> Output:
        inputs, shade = self._without_shade(batch)
        features, patches = (inputs, None) if self.network is None else self.network.read(inputs)
        scaled = (features - self._fixed["middle"]) * self._scale
        logits = nn.functional.linear(features, self._fixed["base.weights"], self._fixed["base.bias"])
        logits = logits + self.linear(scaled)
        if self.hidden is None or self.output is None:
            return Output(logits, scaled, patches, shade)
        hidden = self.hidden(scaled).relu()
        return Output(logits + self.output(hidden), hidden, patches, shade)

    def head(self, weights: Array, bias: Array, centres: Array) -> Head:
        """The loaded head on top of this base, with the scaling and BatchNorm folded in."""
        middle = as_array(self._fixed["middle"])

        def unscaled(layer: nn.Module) -> tuple[Array, Array]:
            assert isinstance(layer, nn.Linear)
            matrix = as_array(layer.weight) * np.float32(self._scale)
            return matrix, as_array(layer.bias) - matrix @ middle

        hidden, (matrix, offset) = None, unscaled(self.linear)
        if self.hidden is not None and self.output is not None:
            (inner, shift), norm = unscaled(self.hidden[0]), self.hidden[1]
            assert isinstance(norm, nn.BatchNorm1d)
            assert norm.running_mean is not None and norm.running_var is not None
            gain = as_array(norm.weight) / np.sqrt(as_array(norm.running_var) + np.float32(norm.eps))
            shift = gain * (shift - as_array(norm.running_mean)) + as_array(norm.bias)
            hidden = Hidden(gain[:, None] * inner, shift, as_array(self.output.weight))
        return Head(
            (weights + matrix).astype(np.float32), (bias + offset).astype(np.float32), centres, hidden=hidden
        )
