"""One round of training and averaging. A method is a `Rule` that bends it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.round import CURVE, FARMS, OWN, VALIDATION_FOLD, Plan, Round
from leafcoop.sums import Array, Arrays, Shapes, add_prefix, strip_prefix
from leafcoop.tasks.classification.learner import PhotoLearner
from leafcoop.tasks.segmentation.learners import PixelLearner, TileLearner
from leafcoop.training import sgd
from leafcoop.training.learner import Learner
from leafcoop.training.sgd import Penalty


@dataclass(frozen=True)
class Extra:
    """Arrays of a method's own, which travel with each update."""

    reads: Shapes
    """They start as zeros."""
    shapes: Shapes
    upload: Callable[[Penalty | None, Array], Arrays]
    """From the penalty, once the farm has trained with it, and the farm's change."""
    hub_step: Callable[[Arrays, Arrays], Arrays]


@dataclass(frozen=True)
class Rule:
    penalty: Callable[["Context", Examples, Arrays], Penalty | None] | None = None
    """Made once the received weights are loaded. It is given what was received, and the farm's memory."""
    weigh: Callable[[Plan, float, Array, float], tuple[float, float]] | None = None
    """From the loss at the received weights, the change and the rate: the change's factor and divisor."""
    remembers: tuple[str, ...] = ()
    """Which of its trained vectors a farm keeps for its next round."""
    keeps: Callable[[Examples, Plan], Array] | None = None
    """Which rows a farm still trains on."""
    extra: Extra | None = None


@dataclass
class Context:
    """Builds its learner on first use, so that a farm can weigh up a run before it loads anything."""

    plan: Plan
    encoder: Encoder | None
    spare: dict[str, Learner] = field(default_factory=dict)

    @property
    def kind(self) -> type[Learner]:
        if self.plan.task == "classes":
            return PhotoLearner
        return PixelLearner if self.plan.recipe.train == "head" else TileLearner

    @cached_property
    def learner(self) -> Learner:
        assert self.encoder
        learner = self.kind(self.plan, self.encoder)
        if self.plan.sizes not in (None, tuple(map(len, learner.start.values()))):
            raise LeafcoopError(
                "The network on this computer differs in size from the hub's. Check both installs."
            )
        return learner

    @cached_property
    def vectors(self) -> Shapes:
        sizes = self.plan.sizes or map(len, self.learner.start.values())
        return {name: (size,) for name, size in zip(("parameters", "buffers", "norms"), sizes, strict=True)}

    @property
    def reads(self) -> Shapes:
        return {**self.vectors, **self.kind.fixed_shapes(self.plan)}


def update(context: Context, rule: Rule, name: str, number: int, count: int) -> Round:
    """Round `number` of `count`, from 1."""
    recipe = context.plan.recipe
    rate = recipe.rate * ((1 + math.cos(math.pi * (number - 1) / count)) / 2 if recipe.cosine else 1)
    shapes = {"change": context.vectors["parameters"], "buffers": context.vectors["buffers"]}
    if not context.plan.privacy_unit:
        shapes |= {"photographs": (1,), "progress": (3,)}
    if rule.weigh:
        shapes["divisor"] = (1,)
    reads = context.reads
    if rule.extra:
        reads, shapes = {**reads, **rule.extra.reads}, {**shapes, **rule.extra.shapes}
    step, average = partial(_train, context, rule, number, rate, shapes), partial(_average, rule)
    return Round(f"{name} {number}", reads, step, shapes, average, "update", sample=recipe.sample)


def initial(context: Context, rule: Rule) -> Arrays:
    """What the hub's state needs before the first update, apart from the learner's fixed arrays."""
    extra = {
        name: np.zeros(shape, np.float32) for name, shape in (rule.extra.reads if rule.extra else {}).items()
    }
    return {**context.learner.start, **extra, CURVE: np.zeros((0, 2), np.float32)}


def training_rows(examples: Examples, plan: Plan) -> Array:
    """Under noise nothing is validated, so nothing is held out."""
    return np.asarray((examples.folds != VALIDATION_FOLD) | bool(plan.privacy_unit))


def _train(
    context: Context,
    rule: Rule,
    number: int,
    rate: float,
    shapes: Shapes,
    examples: Examples,
    received: Arrays,
) -> Arrays:
    plan, learner = context.plan, context.learner
    learning = training_rows(examples, plan)
    own = examples[learning & rule.keeps(examples, plan) if rule.keeps else learning]
    learner.load({**received, "norms": strip_prefix(OWN, received).get("norms", received["norms"])})
    with sgd.repeatable(learner, plan.seed, number) as random:
        _, right, validated = sgd.assess(learner, examples[~learning])
        before, _, weight = sgd.assess(learner, own) if rule.weigh else (0, 0, 0)
        penalty = rule.penalty(context, own, received) if rule.penalty else None
        loss = sgd.train(learner, own, plan.recipe, rate, penalty, random)
    trained = learner.vectors()
    change = trained["parameters"] - received["parameters"]
    factor, divisor = rule.weigh(plan, before / max(weight, 1e-9), change, rate) if rule.weigh else (1, 1)
    # Under noise farms count equally, since weighting by size would give each a different sensitivity.
    size = float(bool(len(own)) if plan.privacy_unit else own.weights.sum())
    upload = {
        "change": change * np.float32(size * factor),
        "buffers": (trained["buffers"] - received["buffers"]) * np.float32(size),
        "divisor": np.array([size * divisor], np.float32),
        "photographs": np.array([size], np.float32),
        "progress": np.array([size * loss, right, validated], np.float32),
        **(rule.extra.upload(penalty, change) if rule.extra else {}),
    }
    if plan.privacy_unit:
        upload["buffers"][learner.whole_numbers()] = 0  # counts of batches would use up the clipping norm
        # To stop on a value that is no number would tell the hub something of the photos.
        upload = {name: np.nan_to_num(array, posinf=0, neginf=0) for name, array in upload.items()}
    elif not np.isfinite(upload["change"]).all():
        raise LeafcoopError(f"Training diverged in round {number}. Lower --lr from {plan.recipe.rate:g}.")
    return {name: upload[name] for name in shapes} | add_prefix(
        OWN, {name: trained[name] for name in rule.remembers}
    )


def _average(rule: Rule, state: Arrays, total: Arrays) -> Arrays:
    """Buffers are not gradients, so no rule bends their mean."""
    size = max(total.get("photographs", state[FARMS])[0], 1e-9)
    # Noise could take a divisor to 0, and the step with it to infinity.
    divisor = max(total["divisor"][0], 1e-9 if "photographs" in total else 1) if "divisor" in total else size
    changed = {
        "parameters": (state["parameters"] + total["change"] / divisor).astype(np.float32),
        "buffers": (state["buffers"] + total["buffers"] / size).astype(np.float32),
    }
    if "progress" in total:
        loss, right, validated = total["progress"]
        changed[CURVE] = np.vstack(
            [state[CURVE], [loss / size, right / validated if validated > 1e-6 else -1]]
        )
    return {**changed, **(rule.extra.hub_step(state, total) if rule.extra else {})}


def rounds(context: Context) -> list[Round]:
    from leafcoop.tasks.classification import sgd_rounds

    return sgd_rounds.rounds(context, Rule())
