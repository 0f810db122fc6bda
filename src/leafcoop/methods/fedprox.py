"""FedProx (Li et al. 2020): a farm's loss gains μ/2 |w - w_received|², to hold it near the shared model."""

import torch
from torch import Tensor

from leafcoop.data.examples import Examples
from leafcoop.federation.round import Round
from leafcoop.methods.fedavg import Context, Rule
from leafcoop.sums import Arrays
from leafcoop.tasks.classification import sgd_rounds
from leafcoop.training.batches import Batch
from leafcoop.training.learner import Output
from leafcoop.training.sgd import Penalty


def rounds(context: Context) -> list[Round]:
    return sgd_rounds.rounds(context, Rule(penalty=_proximity))


def _proximity(context: Context, examples: Examples, received: Arrays) -> Penalty:
    pairs = [(weight, weight.detach().clone()) for weight in context.learner.shared_parameters]

    def penalty(batch: Batch, output: Output) -> Tensor:
        distances = [(weight - anchor).square().sum() for weight, anchor in pairs]
        return context.plan.recipe.mu / 2 * torch.stack(distances).sum()

    return penalty
