"""LF-FedAvg and PT-FedAvg: the hub first trains on photos that farms hand over, and FedAvg follows.

In LF-FedAvg the large farms hand over all their training photos, and each farm then trains on all its own.
In PT-FedAvg every farm hands over a share, and then trains on the rest. This first phase is outside the law.
"""

from dataclasses import replace

import numpy as np

from leafcoop.config import DEFAULT_ROUNDS
from leafcoop.data.examples import Examples
from leafcoop.federation.round import Plan, Round
from leafcoop.methods import fedavg
from leafcoop.methods.fedavg import Context, Rule
from leafcoop.sums import Array
from leafcoop.tasks.classification import sgd_rounds


def rounds(context: Context) -> list[Round]:
    plan = context.plan
    count = plan.recipe.pool_rounds or max((plan.rounds or DEFAULT_ROUNDS) // 2, 1)
    pool = [
        replace(fedavg.update(context, Rule(), "pool", n, count), at_hub=True) for n in range(1, count + 1)
    ]
    keeps = (lambda examples, plan: ~_share(examples, plan)) if plan.method == "pt-fedavg" else None
    return sgd_rounds.rounds(context, Rule(keeps=keeps), before=pool)


def handed_over(examples: Examples, plan: Plan, farm: str) -> Examples:
    """Never a validation photo."""
    if plan.method == "pt-fedavg":
        return examples[_share(examples, plan)]
    return examples[fedavg.training_rows(examples, plan) & (farm in plan.recipe.large_farms)]


def _share(examples: Examples, plan: Plan) -> Array:
    photographs = np.unique(examples.photographs[fedavg.training_rows(examples, plan)])
    chosen = np.random.default_rng(plan.seed).permutation(photographs)[
        : round(plan.recipe.share * len(photographs))
    ]
    return np.isin(examples.photographs, chosen)
