"""MOON (Li, He and Song 2021): representations are drawn to the shared model's, and from the farm's last."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, softplus

from leafcoop.data.examples import Examples
from leafcoop.federation.round import OWN, Round
from leafcoop.methods.fedavg import Context, Rule
from leafcoop.sums import Arrays, strip_prefix
from leafcoop.tasks.classification import sgd_rounds
from leafcoop.training.batches import Batch
from leafcoop.training.learner import Output
from leafcoop.training.sgd import Penalty

_TEMPERATURE = 0.5


def rounds(context: Context) -> list[Round]:
    return sgd_rounds.rounds(context, Rule(penalty=_penalty, remembers=("parameters", "buffers")))


def contrast(own: Tensor, shared: Tensor, previous: Tensor) -> Tensor:
    """The mean of -log(e^(s/τ) / (e^(s/τ) + e^(p/τ))), for cosines s to `shared` and p to `previous`."""
    return softplus((cosine_similarity(own, previous) - cosine_similarity(own, shared)) / _TEMPERATURE).mean()


def _penalty(context: Context, examples: Examples, received: Arrays) -> Penalty | None:
    if not (memory := strip_prefix(OWN, received)):
        return None  # in its first round, a farm has no model of its own to move away from
    assert context.encoder
    for name, arrays in [("shared", received), ("previous", {**received, **memory})]:
        if name not in context.spare:
            context.spare[name] = context.kind(context.plan, context.encoder).eval()
        context.spare[name].load(arrays)

    def penalty(batch: Batch, output: Output) -> Tensor:
        with torch.no_grad():
            shared, previous = (context.spare[name](batch).representation for name in ("shared", "previous"))
        return context.plan.recipe.moon_weight * contrast(output.representation, shared, previous)

    return penalty
