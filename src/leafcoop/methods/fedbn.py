"""FedBN (Li et al. 2021): each farm keeps its own BatchNorm layers, and the rest is averaged.

The paper has no rule for a photo from no member farm. Here one last round averages the farms' BatchNorm
layers, by their photographs, for the saved model.
"""

from functools import partial

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.federation.divergence import Diverged, in_range
from leafcoop.federation.plan import Context, Plan
from leafcoop.federation.round import FARMS, OWN, Round
from leafcoop.methods import Architecture
from leafcoop.methods.fedavg import FedAvg, LocalUpdate
from leafcoop.sums import Arrays, strip_prefix


class FedBN(FedAvg):
    """FedAvg in which each farm keeps its own BatchNorm layers."""

    architecture = Architecture(hidden_layer=True, local_batch_norm=True)
    any_optimiser = True

    def remember(self, update: LocalUpdate) -> Arrays:
        return {"norms": update.trained["norms"]}

    def updates(self, context: Context) -> list[Round]:
        reads = {"norms": context.vectors["norms"]}
        shapes = {"change": reads["norms"], **({} if context.plan.privacy_unit else {"photographs": (1,)})}
        averaging = Round("norms", reads, partial(_send, context.plan), shapes, _average, "update")
        return [*super().updates(context), averaging]


def _send(plan: Plan, examples: Examples, received: Arrays) -> Arrays:
    own = strip_prefix(OWN, received).get("norms")
    change = np.zeros_like(received["norms"]) if own is None else own - received["norms"]
    if plan.privacy_unit:
        return {"change": change}
    size = np.float32(0 if own is None else examples.weights[plan.trains_on(examples)].sum())
    if not in_range(upload := {"change": size * change, "photographs": np.array([size])}):
        raise Diverged(plan.recipe.rate)
    return upload


def _average(state: Arrays, total: Arrays) -> Arrays:
    size = max(total.get("photographs", state[FARMS])[0], 1e-9)
    return {"norms": (state["norms"] + total["change"] / size).astype(np.float32)}
