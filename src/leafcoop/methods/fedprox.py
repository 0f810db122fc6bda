"""FedProx (Li et al. 2020): a farm's loss gains μ/2 |w - w_received|²."""

from typing import TYPE_CHECKING

from leafcoop.data.examples import Examples
from leafcoop.federation.plan import Context
from leafcoop.methods.fedavg import FedAvg
from leafcoop.sums import Arrays

if TYPE_CHECKING:
    from leafcoop.training.sgd import Penalty


class FedProx(FedAvg):
    """FedAvg with a proximal term, which holds each farm near the shared model."""

    settings = ("mu",)
    any_optimiser = True

    def penalty(self, context: Context, examples: Examples, received: Arrays) -> "Penalty":
        import torch

        pairs = [(weight, weight.detach().clone()) for weight in context.learner.shared_parameters]
        factor = context.plan.recipe.mu / 2
        return lambda batch, output: (
            factor * torch.stack([(w - anchor).square().sum() for w, anchor in pairs]).sum()
        )
