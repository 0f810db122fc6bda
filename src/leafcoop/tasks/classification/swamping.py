"""Whether noise has swamped a private head, and a head that claims nothing from the noise."""

import math
from dataclasses import replace

import numpy as np

from leafcoop.federation.plan import Context
from leafcoop.federation.round import STATISTICS
from leafcoop.federation.swamping import NoiseLevels
from leafcoop.model.diagnosis import LEAST_LEAD
from leafcoop.sums import Array, Arrays, add_prefix, strip_prefix
from leafcoop.tasks.classification.calibration import settings_arrays, settings_in
from leafcoop.tasks.classification.descriptions import without_photos
from leafcoop.tasks.classification.head import ESTIMATE, HEAD, Head, prior_in
from leafcoop.tasks.classification.private_head import noisy_count

# Each is a count over the noise multiplier, for each class. benchmarks/swamping.py measures both sides.
_LEAST_PHOTOGRAPHS = 10
_LEAST_FARMS = 4
_FEWEST_CLASSES = 3
"""The noisy count errs by 9 multipliers, so a lower limit would often pass a model of noise alone."""
_MOST_LOGIT_NOISE = 1
"""The deviation that the updates' noise may add to a logit, unless the farms added more than it did."""


def is_swamped(state: Arrays, context: Context, noise: NoiseLevels) -> bool:
    plan, classes = context.plan, max(context.plan.classes, _FEWEST_CLASSES)
    steps = np.array([each for name, each in noise.deviations.items() if name.startswith("step ")])
    if not len(steps):  # another package's method, with a head of its own
        return False
    multiplier = float(np.sum(steps**-2) ** -0.5)
    if plan.privacy_unit == "photo":
        return noisy_count(state, noise.deviations) / multiplier < _LEAST_PHOTOGRAPHS * classes
    too_few = noise.farms / multiplier < _LEAST_FARMS * classes
    if not context.uses_sgd:
        return too_few
    if plan.recipe.start == "scratch":
        too_few = noise.longest_path < _LEAST_FARMS * classes * math.sqrt(noise.update_variance)
    # The trained weights read features that are centred, and scaled by the root of their number.
    in_logits = math.sqrt(noise.update_variance * plan.features * state["spread"][0])
    return too_few or (in_logits > _MOST_LOGIT_NOISE and noise.share_of_updates > 0.5)


def when_swamped(state: Arrays) -> Arrays:
    if (prior := prior_in(state)) is None:
        return _made_unsure(state)
    head, settings = without_photos(prior)
    nothing = {name: np.zeros_like(state[name]) for name in state if name.startswith((STATISTICS, ESTIMATE))}
    return {**add_prefix(HEAD, head.arrays()), **settings_arrays(settings), **nothing}


def _made_unsure(state: Arrays) -> Arrays:
    """By a temperature at which no class can lead another by enough. The classes keep their order."""
    head, settings = Head.from_arrays(strip_prefix(HEAD, state)), settings_in(state)
    largest = _largest(head.weights, head.bias)
    if hidden := head.hidden:
        largest = largest + np.abs(hidden.output) @ _largest(hidden.weights, hidden.bias)
    temperature = max(head.temperature, 2 * float(largest.max()) / LEAST_LEAD)
    # What `adapt` makes without labels knows no more than this head does.
    settings = replace(settings, temperature=settings.temperature * temperature / head.temperature)
    return {f"{HEAD}.temperature": np.array([temperature]), **settings_arrays(settings)}


def _largest(weights: Array, bias: Array) -> Array:
    """Each row's largest output, as features have length 1."""
    return np.asarray(np.linalg.norm(weights, axis=1) + np.abs(bias))
