"""`oneshot` for pixels: the coarse and the fine head by ridge regression, each from one round of sums.

Two Newton steps then turn the fine head into a logistic regression, and a last round chooses a logit
adjustment for rare classes. Under noise there are no folds and none of those three rounds, and each photo's
whole contribution to a sum, over all its pixels, is scaled to length 1. Gradient steps, bounded in the same
way, may then follow.
"""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leafcoop.data.examples import FOLDS, Examples
from leafcoop.data.masks import IGNORED
from leafcoop.encoders.spec import Encoder
from leafcoop.federation.plan import Plan
from leafcoop.federation.round import Round, with_budget_share
from leafcoop.progress import track
from leafcoop.sums import Array, Arrays, Shapes, pack_symmetric, softmax_of, unpack_symmetric
from leafcoop.tasks.segmentation import projections
from leafcoop.tasks.segmentation.inference import features_at, view
from leafcoop.tasks.segmentation.pixel_head import UNITS, as_scores, head_shapes

WHOLE = -1
"""Among the hub's heads, the one from all folds. Each of the others leaves its own fold out."""
PIXEL_SUMS = "pixel sums"
"""In the hub's state, under noise: the summed squares of the fine head's sums, and their number."""

_PLACES = 2048
_PRIVATE_UNITS = 48
"""Noise grows with the side of the moments, so a private head reads fewer random features."""
_COARSE_RIDGE, _FINE_RIDGE, _NOISE_RIDGE = 1e-2, 3e-4, 0.5
_CONSTANT = 0.3
_LOGIT_OFFSETS = np.linspace(-0.1, 0.4, 21)
_GAINS = 2.0 ** np.arange(1, 6, 0.5)
_PLAIN_GAIN = 8.0
_NEVER = -1e4
_PATH_LENGTH = 0.5
_COMPONENTS = 24
_TO_LOGITS = 6.0
"""A ridge regression's scores, times this, are the logits that Newton's method starts from."""
_LEAST_CURVATURE = 0.02


class _Seen(NamedTuple):
    pixels: Array
    patches: Array
    mask: Array
    fold: int
    weight: float


def _is_logistic(plan: Plan) -> bool:
    return plan.revision > 1 and not plan.privacy_unit


def components_of(plan: Plan) -> int:
    return min(_COMPONENTS, plan.features) if _is_logistic(plan) else 0


def shapes_of(plan: Plan) -> Shapes:
    """Of one head."""
    units = _PRIVATE_UNITS if plan.privacy_unit else UNITS
    return head_shapes(plan.classes, plan.features, units, components_of(plan))


def state_shapes(plan: Plan) -> Shapes:
    """Of all the hub's heads."""
    shapes, heads = shapes_of(plan), 1 if plan.privacy_unit else FOLDS + 1
    return {**shapes, **{name: (heads, *shapes[name]) for name in ("coarse", "fine")}}


def head_in(state: Arrays, fold: int) -> dict[str, Array]:
    return {"coarse": state["coarse"][fold], "projection": state["projection"], "fine": state["fine"][fold]}


def algorithm(plan: Plan) -> str:
    if not plan.privacy_unit:
        return f"ridge regression{' and two Newton steps' * _is_logistic(plan)}, in closed form"
    steps = f", then private gradient descent in {plan.rounds} full-batch steps" if plan.rounds else ""
    return f"ridge regression from noised sums{steps}"


def solving(plan: Plan, encoder: Encoder | None) -> list[Round]:
    reads = state_shapes(plan)

    def regression(
        name: str, head: str, given: Shapes, rows: _Rows, solve: _Solve, share: float = 0, targets: int = 1
    ) -> Round:
        folds, width = 1 if plan.privacy_unit else FOLDS, reads[head][-1]
        shapes = {
            "moments": (folds, width * (width + 1) // 2),
            "cross": (folds, width, targets * plan.classes),
        }
        step, hub_step = partial(_sum_up, plan, encoder, rows, shapes), partial(solve, plan)
        return Round(name, given, step, shapes, hub_step, "sums" if plan.privacy_unit else "exact", share)

    inputs = {name: reads[name] for name in ("coarse", "projection")}
    rounds = [regression("patches", "coarse", {}, _patch_rows, _solve_coarse, 0.25)]
    if _is_logistic(plan):
        previous = inputs | {"previous.projection": reads["projection"], "previous.fine": reads["fine"]}
        rounds += [
            regression("pixels", "fine", inputs, _pixel_rows, _start_newton),
            regression("Newton step 1", "fine", previous, _newton_rows, _continue_newton, targets=FOLDS + 1),
            regression("Newton step 2", "fine", previous, _newton_rows, _end_newton, targets=FOLDS + 1),
        ]
    else:
        rounds.append(regression("pixels", "fine", inputs, _pixel_rows, _solve_fine, 0.75))
    if plan.privacy_unit and plan.rounds:
        gradient, descend = partial(_gradient, encoder), partial(_descend, plan)
        step = Round("", reads, gradient, {"gradient": reads["fine"][1:]}, descend, "gradient")
        steps = [replace(step, name=f"step {number}") for number in range(1, plan.rounds + 1)]
        return [*with_budget_share(rounds, 0.6), *with_budget_share(steps, 0.4)]
    if plan.privacy_unit:
        return rounds
    overlaps = (len(_LOGIT_OFFSETS), plan.classes)
    shapes = {"both": overlaps, "either": overlaps, "brier": (len(_LOGIT_OFFSETS), len(_GAINS))}
    validation = {**reads, "rarity": (plan.classes,)}
    return [*rounds, Round("validation", validation, partial(_validate, encoder), shapes, _choose)]


_Rows = Callable[[_Seen, Arrays, int], tuple[Array, Array]]
"""One photo's features and targets, a row for each patch or sampled pixel."""
_Solve = Callable[[Plan, Arrays, Arrays], Arrays]


def _each(examples: Examples, encoder: Encoder | None, doing: str) -> Iterator[_Seen]:
    assert encoder
    rows = zip(examples.paths, examples.folds, examples.weights, strict=True)
    for path, fold, weight in track(rows, doing, len(examples)):
        yield _Seen(*view(examples, path, encoder), fold, weight)


def _patch_rows(seen: _Seen, received: Arrays, classes: int) -> tuple[Array, Array]:
    """Each patch is to give the shares of the classes in it."""
    cells = _cells(len(seen.mask), seen.patches.shape[-1])
    counts = np.stack([(cells @ (seen.mask == at) @ cells.T).ravel() for at in range(classes)], axis=1)
    totals, widths = counts.sum(axis=1), cells.sum(axis=1)
    labelled = totals > np.outer(widths, widths).ravel() / 2
    features = seen.patches[0].reshape(-1, len(counts)).T[labelled]
    return _with_constant(features, _CONSTANT), counts[labelled] / totals[labelled, None]


def _cells(side: int, count: int) -> Array:
    """Patch, pixel: 1 where they overlap along one axis, as in adaptive average pooling."""
    patch, pixel = np.ogrid[:count, :side]
    return np.array((pixel * count < (patch + 1) * side) & (patch * side < (pixel + 1) * count), np.float32)


def _sampled(seen: _Seen, received: Arrays) -> tuple[Array, Array, Array]:
    """The fine head's features, the labels and the shares of the mask. The photo alone decides the places."""
    places, shares = sample(seen.mask, _PLACES, np.random.default_rng(zlib.crc32(seen.mask.tobytes())))
    # Scores by a head that never saw the photo are as unsure as a new photo's will be.
    coarse = received["coarse"][seen.fold % len(received["coarse"])]
    head = {"coarse": coarse, "projection": received["projection"]}
    features, drawn = features_at(head, seen.pixels, seen.patches, places), shares > 0
    return features[drawn], seen.mask.ravel()[places[drawn]], shares[drawn]


def _pixel_rows(seen: _Seen, received: Arrays, classes: int) -> tuple[Array, Array]:
    features, labels, _ = _sampled(seen, received)
    return _shrunk(features), np.eye(classes, dtype=np.float32)[labels]


def _newton_rows(seen: _Seen, received: Arrays, classes: int) -> tuple[Array, Array]:
    """Iteratively reweighted least squares, in which all classes share the trace of a pixel's Hessian.

    The targets are logits, so the previous heads may have read other random features than the next ones.
    Each head has targets of its own: those of the whole head would tell it of the fold that it lacks.
    """
    features, labels, _ = _sampled(seen, received)
    projection, fine = (received[f"previous.{name}"].astype(np.float32) for name in ("projection", "fine"))
    inputs = features[:, : projection.shape[1] - 1]
    units = np.maximum(inputs @ projection[:, :-1].T + projection[:, -1], 0)
    logits = np.hstack([inputs, units]) @ fine[..., :-1].mT + fine[:, None, :, -1]
    chances = softmax_of(logits, 2)
    root = np.sqrt(1 - np.square(chances[WHOLE]).sum(axis=1, keepdims=True) + _LEAST_CURVATURE)
    residuals = np.eye(classes, dtype=np.float32)[labels] - chances
    return _shrunk(features) * root, np.hstack((logits * root + residuals / root) / _TO_LOGITS)


def _shrunk(features: Array) -> Array:
    return _with_constant(features * _shrinking(features.shape[1]), _CONSTANT)


def _shrinking(width: int) -> float:
    """Brings a pixel's features to about the length of its target, so that noise weighs alike on both."""
    return 1.5 / math.sqrt(width)


@np.errstate(over="ignore", invalid="ignore")  # a hub may send any head; see `_of_length_one`
def _sum_up(
    plan: Plan, encoder: Encoder | None, rows: _Rows, shapes: Shapes, examples: Examples, received: Arrays
) -> Arrays:
    total = {name: np.zeros(shape) for name, shape in shapes.items()}
    for seen in _each(examples, encoder, "Summing photos"):
        features, targets = rows(seen, received, plan.classes)
        own = {"moments": pack_symmetric(features.T @ features), "cross": features.T @ targets}
        divisor = float(max(len(features), 1))
        if plan.privacy_unit:
            own, divisor = _of_length_one(own), 1
        for name, part in own.items():
            total[name][seen.fold % len(total[name])] += part.astype(float) * (seen.weight / divisor)
    return total


def _with_constant(features: Array, value: float) -> Array:
    return np.pad(features, ((0, 0), (0, 1)), constant_values=value)


def _of_length_one(arrays: Arrays) -> dict[str, Array]:
    finite = {name: np.nan_to_num(part, posinf=0, neginf=0).astype(float) for name, part in arrays.items()}
    length = max(math.sqrt(sum(np.square(part).sum() for part in finite.values())), 1e-9)
    return {name: part / length for name, part in finite.items()}


@np.errstate(over="ignore", invalid="ignore")
def _gradient(encoder: Encoder | None, examples: Examples, received: Arrays) -> Arrays:
    fine = received["fine"][WHOLE].astype(np.float32)
    total = np.zeros(fine.shape)
    for seen in _each(examples, encoder, "Summing photos"):
        features, labels, shares = _sampled(seen, received)
        features = _with_constant(features, 1)
        residuals = np.eye(len(fine))[labels] - softmax_of(features @ fine.T, 1)
        gradient = (residuals.T * shares).astype(np.float32) @ features
        total += seen.weight * _of_length_one({"": gradient})[""]
    return {"gradient": total}


def _descend(plan: Plan, state: Arrays, total: Arrays) -> Arrays:
    rate = _PATH_LENGTH / math.sqrt(plan.rounds or 1) / max(float(np.linalg.norm(total["gradient"])), 1e-9)
    return {"fine": (state["fine"] + rate * total["gradient"]).astype(np.float32)}


def _regress(total: Arrays, ridge: float) -> Array:
    """A head without each fold, if there are folds, then one from all: head, class, feature and bias."""
    folds, width, _ = total["cross"].shape
    heads = []
    for kept in [*(1 - np.eye(folds) if folds > 1 else ()), np.ones(folds)]:
        values, vectors = np.linalg.eigh(unpack_symmetric(kept @ total["moments"], width))
        # True moments have no negative eigenvalue, so the lowest one measures the noise.
        floor = max(-values[0], 0)
        damping = np.maximum(values, 0) + ridge * max(values.mean(), 1e-9) + _NOISE_RIDGE * floor
        heads.append(((vectors / damping) @ vectors.T @ np.tensordot(kept, total["cross"], 1)).T)
    result = np.array(heads)
    result[..., -1] *= _CONSTANT
    return result


def _solve_coarse(plan: Plan, state: Arrays, total: Arrays) -> Arrays:
    units, width = shapes_of(plan)["projection"]
    coarse = _regress(total, _COARSE_RIDGE)
    if count := components_of(plan):
        components = as_scores(projections.principal_components(*_distribution(total), count))
        coarse = np.concatenate([coarse, np.tile(components, (len(coarse), 1, 1))], axis=1)
    return {
        "coarse": coarse.astype(np.float32),
        "projection": projections.random_projection(units, width - 1).astype(np.float32),
        "areas": total["cross"][:, -1].sum(axis=0),
    }


def _distribution(total: Arrays) -> tuple[Array, Array]:
    """The mean and covariance of the features in these sums."""
    moments = unpack_symmetric(total["moments"].sum(axis=0), total["cross"].shape[1])
    return projections.mean_and_covariance(moments, _CONSTANT)


def _fine_heads(total: Arrays) -> Array:
    fine = _regress(total, _FINE_RIDGE)
    fine[..., :-1] *= _shrinking(fine.shape[-1] - 1)
    return fine


def _solve_fine(plan: Plan, state: Arrays, total: Arrays) -> Arrays:
    if plan.privacy_unit:
        values = np.concatenate([each.ravel() for each in total.values()])
        size = np.array([values @ values, len(values)])
        return {"fine": (_PLAIN_GAIN * _fine_heads(total)).astype(np.float32), PIXEL_SUMS: size}
    return _with_rarity(_fine_heads(total), total["cross"][:, -1].sum(axis=0), state["areas"])


def _with_rarity(fine: Array, drawn: Array, areas: Array) -> Arrays:
    fine[:, drawn < 1e-7, -1] = _NEVER
    # How much more often each class was drawn than it occurs.
    rarity = np.log((drawn + 1e-6) / (areas + 1e-6)).clip(-3, 3)
    return {"fine": fine.astype(np.float32), "rarity": rarity}


def _start_newton(plan: Plan, state: Arrays, total: Arrays) -> Arrays:
    fine, (mean, covariance) = _fine_heads(total), _distribution(total)
    fine[..., -1] -= 1 / plan.classes  # the ridge would pull at what all logits share
    inputs, scale = slice(state["projection"].shape[1] - 1), _shrinking(len(mean))
    distribution = mean[inputs] / scale, covariance[inputs, inputs] / scale**2
    projection = projections.aligned_projection(state["projection"], fine[WHOLE], *distribution)
    return {
        "previous.fine": (_TO_LOGITS * fine).astype(np.float32),
        "previous.projection": state["projection"],
        "projection": projection.astype(np.float32),
        "drawn": total["cross"][:, -1].sum(axis=0),
    }


def _newton_heads(total: Arrays) -> Array:
    """Each by its own targets."""
    fine = _fine_heads(total)
    return np.array([np.split(each, len(fine))[at] for at, each in enumerate(fine)])


def _continue_newton(plan: Plan, state: Arrays, total: Arrays) -> Arrays:
    fine = _TO_LOGITS * _newton_heads(total)
    return {"previous.fine": fine.astype(np.float32), "previous.projection": state["projection"]}


def _end_newton(plan: Plan, state: Arrays, total: Arrays) -> Arrays:
    return _with_rarity(_newton_heads(total), state["drawn"], state["areas"])


def _validate(encoder: Encoder | None, examples: Examples, received: Arrays) -> Arrays:
    """On held-out photos: overlaps for each logit adjustment, and Brier scores for each gain."""
    classes = len(received["rarity"])
    total = {name: np.zeros((len(_LOGIT_OFFSETS), classes)) for name in ("both", "either")}
    total["brier"] = np.zeros((len(_LOGIT_OFFSETS), len(_GAINS)))
    for seen in _each(examples, encoder, "Validating"):
        features, labels, shares = _sampled(seen, received)
        fine = received["fine"][seen.fold].astype(np.float32)
        scores = fine[:, :-1] @ features.T + fine[:, -1:]
        adjusted = scores - (_LOGIT_OFFSETS[:, None] * received["rarity"]).astype(np.float32)[..., None]
        called, true = (
            each == np.arange(classes)[:, None] for each in (adjusted.argmax(axis=1)[:, None], labels)
        )
        total["both"] += (called & true) @ shares * seen.weight
        total["either"] += (called | true) @ shares * seen.weight
        for at, gain in enumerate(_GAINS.tolist()):
            errors = softmax_of(gain * adjusted[..., ::16], 1) - true[:, ::16]
            total["brier"][:, at] += np.square(errors).sum(axis=1) @ shares[::16] * seen.weight
    return total


def _choose(state: Arrays, total: Arrays) -> Arrays:
    overlap = (total["both"] / np.maximum(total["either"], 1e-6)).sum(axis=1)
    # Among near ties take the least adjustment, so that rounding in the sums does not decide.
    offset = np.argmin(np.abs(_LOGIT_OFFSETS) + (overlap < overlap.max() - 1e-4))
    fine = state["fine"].copy()
    fine[..., -1] -= _LOGIT_OFFSETS[offset] * state["rarity"]
    return {"fine": (fine * _GAINS[np.argmin(total["brier"][offset])]).astype(np.float32)}


def sample(mask: Array, count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Places in the flattened mask, and the share of the mask that each stands for.

    A class is drawn by the root of its area, so that a small lesion is not lost among the leaf.
    """
    flat = mask.ravel()
    areas = np.bincount(flat, minlength=IGNORED + 1)[:IGNORED]
    if not areas.any():  # squashing lost the few labelled pixels
        return np.zeros(count, np.int64), np.zeros(count)
    drawn = random.multinomial(count, np.sqrt(areas) / np.sqrt(areas).sum())
    present = np.flatnonzero(drawn)
    places = np.concatenate([random.choice(np.flatnonzero(flat == at), drawn[at]) for at in present])
    return places, np.repeat(areas[present] / drawn[present] / areas.sum(), drawn[present])
