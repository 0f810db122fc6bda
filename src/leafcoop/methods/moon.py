"""MOON (Li, He and Song 2021): model-contrastive federated learning."""

from typing import TYPE_CHECKING

from leafcoop.data.examples import Examples
from leafcoop.federation.plan import Context
from leafcoop.federation.round import OWN
from leafcoop.methods import Architecture
from leafcoop.methods.fedavg import FedAvg, LocalUpdate
from leafcoop.sums import Arrays, strip_prefix

if TYPE_CHECKING:
    from torch import Tensor

    from leafcoop.training.batches import Batch
    from leafcoop.training.learner import Output
    from leafcoop.training.sgd import Penalty

_TEMPERATURE = 0.5


class Moon(FedAvg):
    """FedAvg that draws representations to the shared model's, and away from the farm's last."""

    settings = ("moon_weight",)
    any_optimiser = True
    architecture = Architecture(hidden_layer=True)

    def remember(self, update: LocalUpdate) -> Arrays:
        return {name: update.trained[name] for name in ("parameters", "buffers")}

    def penalty(self, context: Context, examples: Examples, received: Arrays) -> "Penalty | None":
        import torch

        if not (memory := strip_prefix(OWN, received)):
            return None  # in its first round, a farm has no model of its own to move away from
        copies = (
            context.frozen_copy("shared", received),
            context.frozen_copy("previous", {**received, **memory}),
        )

        def penalty(batch: "Batch", output: "Output") -> "Tensor":
            with torch.no_grad():
                shared, previous = (each(batch).representation for each in copies)
            return context.plan.recipe.moon_weight * contrast(output.representation, shared, previous)

        return penalty


def contrast(own: "Tensor", shared: "Tensor", previous: "Tensor") -> "Tensor":
    """The mean of -log(e^(s/τ) / (e^(s/τ) + e^(p/τ))), for cosines s to `shared` and p to `previous`."""
    from torch.nn.functional import cosine_similarity, softplus

    return softplus((cosine_similarity(own, previous) - cosine_similarity(own, shared)) / _TEMPERATURE).mean()
