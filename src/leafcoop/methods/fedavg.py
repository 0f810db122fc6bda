"""FedAvg (McMahan et al. 2017), with the hooks by which the other round-based methods differ from it."""

import math
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from leafcoop.config import DEFAULT_ROUNDS, Unit
from leafcoop.data.examples import Examples
from leafcoop.errors import LeafcoopError
from leafcoop.federation.plan import Context, Plan
from leafcoop.federation.round import CURVE, FARMS, OWN, Round
from leafcoop.methods import Method
from leafcoop.sums import Array, Arrays, Shapes, add_prefix, strip_prefix

if TYPE_CHECKING:
    from leafcoop.training.sgd import Penalty


class FedAvg(Method):
    """Farms train by SGD, and the hub takes the mean of their changes, weighted by photographs."""

    privacy_units = ("photo", "farm")
    remembers: ClassVar[tuple[str, ...]] = ()
    """Which of its trained vectors a farm keeps for its next round. They come back under `OWN`."""

    def server_step(self, state: Arrays, change: Array) -> Arrays:
        """The entries of the hub's state that change, from the farms' mean change to `state["parameters"]`.

        Any further arrays that it returns are in the next round's `state`, and in checkpoints.
        """
        return {"parameters": state["parameters"] + change}

    def penalty(self, context: Context, examples: Examples, received: Arrays) -> "Penalty | None":
        """A further loss for a farm's SGD. It is asked for once the received weights are loaded."""
        return None

    def local_rows(self, examples: Examples, plan: Plan) -> Array:
        """Which rows a farm trains on."""
        return plan.trains_on(examples)

    def extra_reads(self, context: Context) -> Shapes:
        """Further arrays of the hub's state that go to the farms. They start as zeros."""
        return {}

    def extra_shapes(self, context: Context) -> Shapes:
        """Further arrays in an upload: those of `extra_upload`, and "divisor" if it has `weigh`."""
        return {}

    def extra_upload(self, context: Context, penalty: "Penalty | None", change: Array) -> Arrays:
        """From the penalty, once the farm has trained with it, and the farm's change."""
        return {}

    def weigh(self, plan: Plan, loss: float, change: Array, rate: float) -> tuple[float, float]:
        """From the loss before training: the factor of a farm's change and its part of the divisor."""
        return 1, 1

    def updates(self, context: Context) -> list[Round]:
        count = context.plan.rounds or DEFAULT_ROUNDS
        return [self.update(context, "update", number, count) for number in range(1, count + 1)]

    def uses_sgd(self, unit: Unit | None) -> bool:
        # A second local step would depend on the first, and so have no bound for one photograph.
        return unit != "photo"

    def rounds(self, context: Context) -> list[Round]:
        if not context.uses_sgd:
            return context.task.closed_form(context.with_rounds(context.plan.rounds or DEFAULT_ROUNDS))
        return context.task.around(context, self.updates(context), partial(self._initial_state, context))

    def update(self, context: Context, name: str, number: int, count: int) -> Round:
        """Round `number` of `count`, from 1."""
        recipe = context.plan.recipe
        rate = recipe.rate * ((1 + math.cos(math.pi * (number - 1) / count)) / 2 if recipe.cosine else 1)
        shapes = {"change": context.vectors["parameters"], "buffers": context.vectors["buffers"]}
        if not context.plan.privacy_unit:
            shapes |= {"photographs": (1,), "progress": (3,)}
        shapes |= self.extra_shapes(context)
        reads = {**context.reads, **self.extra_reads(context)}
        train, aggregate = (
            partial(self._train, context, number, rate, shapes),
            partial(self.aggregate, context),
        )
        return Round(f"{name} {number}", reads, train, shapes, aggregate, "update", sample=recipe.sample)

    def aggregate(self, context: Context, state: Arrays, total: Arrays) -> Arrays:
        """The hub step. Buffers, such as BatchNorm's statistics, are not gradients and are just averaged."""
        divisor = size = max(total.get("photographs", state[FARMS])[0], 1e-9)
        if "divisor" in total:  # noise could take it to 0, and the step with it to infinity
            divisor = max(total["divisor"][0], 1e-9 if "photographs" in total else 1)
        changed = dict(self.server_step(state, total["change"] / divisor))
        changed["parameters"] = changed["parameters"].astype(np.float32)
        changed["buffers"] = (state["buffers"] + total["buffers"] / size).astype(np.float32)
        if "progress" in total:
            loss, right, validated = total["progress"]
            point = [loss / size, right / validated if validated > 1e-6 else -1]
            changed[CURVE] = np.vstack([state[CURVE], point])
        return changed

    def _initial_state(self, context: Context) -> Arrays:
        shapes = {**self.extra_reads(context), CURVE: (0, 2)}
        return context.learner.start | {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}

    def _train(
        self, context: Context, number: int, rate: float, shapes: Shapes, examples: Examples, received: Arrays
    ) -> Arrays:
        """The farm step."""
        from leafcoop.training import sgd

        plan, learner = context.plan, context.learner
        own = examples[self.local_rows(examples, plan)]
        learner.load({**received, "norms": strip_prefix(OWN, received).get("norms", received["norms"])})
        with sgd.repeatable(learner, plan.seed, number) as random:
            _, right, validated = sgd.assess(learner, examples[~plan.trains_on(examples)])
            before, _, weight = sgd.assess(learner, own) if "divisor" in shapes else (0, 0, 0)
            penalty = self.penalty(context, own, received)
            loss = sgd.train(learner, own, plan.recipe, rate, penalty, random)
        trained = learner.vectors()
        change = trained["parameters"] - received["parameters"]
        factor, divisor = self.weigh(plan, before / max(weight, 1e-9), change, rate)
        # Under noise farms count equally, since weighting by size would give each a different sensitivity.
        size = float(bool(len(own)) if plan.privacy_unit else own.weights.sum())
        upload = {
            "change": change * np.float32(size * factor),
            "buffers": (trained["buffers"] - received["buffers"]) * np.float32(size),
            "divisor": np.array([size * divisor], np.float32),
            "photographs": np.array([size], np.float32),
            "progress": np.array([size * loss, right, validated], np.float32),
            **self.extra_upload(context, penalty, change),
        }
        if plan.privacy_unit:
            upload["buffers"][learner.whole_numbers()] = 0  # counts of batches would use up the clipping norm
            # To stop on a value that is no number would tell the hub something of the photos.
            upload = {name: np.nan_to_num(array, posinf=0, neginf=0) for name, array in upload.items()}
        elif not np.isfinite(upload["change"]).all():
            raise LeafcoopError(f"Training diverged in round {number}. Lower --lr from {plan.recipe.rate:g}.")
        remembered = add_prefix(OWN, {name: trained[name] for name in self.remembers})
        return {name: upload[name] for name in shapes} | remembered
