"""FedAvg (McMahan et al. 2017), with the hooks by which the other round-based methods differ from it."""

import math
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from leafcoop.config import DEFAULT_ROUNDS, Unit
from leafcoop.data.examples import Examples
from leafcoop.errors import LeafcoopError
from leafcoop.federation.divergence import LARGEST, Diverged, in_range
from leafcoop.federation.plan import Context, Plan
from leafcoop.federation.round import CURVE, FARMS, OWN, Round
from leafcoop.methods import Method
from leafcoop.methods.oneshot import OneShot
from leafcoop.sums import Array, Arrays, Shapes, add_prefix, strip_prefix

if TYPE_CHECKING:
    from leafcoop.training.sgd import Penalty


class LocalUpdate(NamedTuple):
    """A farm's SGD in one round."""

    received: Arrays
    """From the hub, and under `own.` what the farm remembered."""
    trained: Arrays
    """The flat vectors "parameters", "buffers" and "norms" (local BatchNorm layers), afterwards."""
    change: Array
    """To the parameters."""
    rate: float
    steps: int
    loss: float
    """Before training. It is measured only for a method with a "divisor"."""
    penalty: "Penalty | None"


class FedAvg(Method):
    """Farms train by SGD, and the hub takes the mean of their changes, weighted by photographs."""

    privacy_units = ("photo", "farm")
    any_optimiser = True

    def server_step(self, state: Arrays, change: Array) -> Arrays:
        """The entries of the hub's state that change, from the farms' mean change to `state["parameters"]`.

        Any further arrays that it returns are in the next round's `state`, and in checkpoints.
        """
        return {"parameters": state["parameters"] + change}

    def penalty(self, context: Context, examples: Examples, received: Arrays) -> "Penalty | None":
        """A function from a batch and its output to a further loss, once the received weights are loaded."""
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

    def extra_upload(self, context: Context, update: LocalUpdate) -> Arrays:
        """The hub gets their plain sum: unlike the change, they are not weighted by photographs."""
        return {}

    def remember(self, update: LocalUpdate) -> Arrays:
        """What the farm keeps, and does not send. In later rounds it is in `received`, as `own.NAME`."""
        return {}

    def weigh(self, context: Context, update: LocalUpdate) -> tuple[float, float]:
        """The farm's aggregation weight, and its part of the weights' denominator, for each photograph."""
        return 1, 1

    def updates(self, context: Context) -> list[Round]:
        count = context.plan.rounds or DEFAULT_ROUNDS
        return [self.update(context, "update", number, count) for number in range(1, count + 1)]

    def uses_sgd(self, unit: Unit | None) -> bool:
        # A second local step would depend on the first, and so have no bound for one photograph. FedAvg
        # then takes one clipped gradient step a round, which would pass over a subclass's hooks.
        return unit != "photo" or type(self) is not FedAvg

    def runs_as(self, unit: Unit | None) -> Method:
        return self if self.uses_sgd(unit) else OneShot()

    def algorithm(self, context: Context) -> str:
        if not context.uses_sgd:
            return OneShot().algorithm(_with_steps(context))
        recipe = context.recipe
        blocks = (
            f"the encoder's last {recipe.blocks} blocks" if recipe.blocks > 1 else "the encoder's last block"
        )
        trained = {"head": "the head", "blocks": f"the head and {blocks}", "all": "the whole network"}
        noise = ", with clipped and noised updates" if context.plan.privacy_unit else ""
        optimiser = "Adam" if recipe.optimiser == "adam" else "SGD"
        return f"{optimiser} on {trained[recipe.train]}, from {recipe.start}{noise}"

    def rounds(self, context: Context) -> list[Round]:
        if not context.uses_sgd:
            return OneShot().rounds(_with_steps(context))
        initial = partial(self._initial_state, context)
        return context.task.with_start_and_scores(context, self.updates(context), initial)

    def update(self, context: Context, name: str, number: int, count: int) -> Round:
        """Round `number` of `count`, from 1."""
        recipe = context.recipe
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
        own = _of_known_classes(examples[self.local_rows(examples, plan)], received)
        learner.load({**received, "norms": strip_prefix(OWN, received).get("norms", received["norms"])})
        with sgd.repeatable(learner, plan.seed, number) as random:
            _, right, validated = sgd.evaluate(learner, examples[~plan.trains_on(examples)])
            before, _, weight = sgd.evaluate(learner, own) if "divisor" in shapes else (0, 0, 0)
            penalty = self.penalty(context, own, received)
            loss, steps = sgd.train(learner, own, context.recipe, rate, penalty, random)
        trained = learner.vectors()
        change = trained["parameters"] - received["parameters"]
        update = LocalUpdate(received, trained, change, rate, steps, before / max(weight, 1e-9), penalty)
        (factor, divisor), extras = self.weigh(context, update), self.extra_upload(context, update)
        if undeclared := extras.keys() - shapes.keys():
            raise LeafcoopError(f"{self.name} uploads '{min(undeclared)}', which its extra_shapes lacks.")
        # Under noise farms count equally, since weighting by size would give each a different sensitivity.
        size = float(bool(len(own)) if plan.privacy_unit else own.weights.sum())
        upload = {
            "change": change * np.float32(size * factor),
            "buffers": (trained["buffers"] - received["buffers"]) * np.float32(size),
            # Beyond this the hub's step is nothing either way, and the farm has not diverged.
            "divisor": np.array([min(size * divisor, LARGEST)], np.float32),
            "photographs": np.array([size], np.float32),
            "progress": np.array([size * loss, right, validated], np.float32),
            **extras,
        }
        if plan.privacy_unit:
            upload["buffers"][learner.whole_numbers()] = 0  # counts of batches would use up the clipping norm
        elif not (in_range(upload) and in_range(trained)):
            raise Diverged(context.recipe.rate, number)
        return {name: upload[name] for name in shapes} | add_prefix(OWN, self.remember(update))


def _of_known_classes(examples: Examples, received: Arrays) -> Examples:
    """A class with a bias of minus infinity cannot be learnt, and its photos have an infinite loss.

    To call that divergence would tell the hub which farms have the class.
    """
    if "base.bias" not in received:
        return examples
    return examples[np.isfinite(received["base.bias"])[examples.labels]]


def _with_steps(context: Context) -> Context:
    return context.with_rounds(context.plan.rounds or DEFAULT_ROUNDS)
