"""LF-FedAvg and PT-FedAvg: the hub first trains on photos that farms hand over, and FedAvg follows.

In LF-FedAvg the large farms hand over all their training photos, and each farm then trains on all its own.
In PT-FedAvg every farm hands over a share, and then trains on the rest. That first phase is no sum.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from leafcoop.config import DEFAULT_ROUNDS, Recipe
from leafcoop.data.examples import Examples
from leafcoop.errors import LeafcoopError
from leafcoop.federation.plan import Context, Plan
from leafcoop.federation.round import Round
from leafcoop.methods.fedavg import FedAvg
from leafcoop.sums import Array


class _PoolFirst(FedAvg):
    hands_over_photos = True

    def updates(self, context: Context) -> list[Round]:
        count = context.plan.recipe.pool_rounds or max((context.plan.rounds or DEFAULT_ROUNDS) // 2, 1)
        pool = [replace(FedAvg().update(context, "pool", n, count), at_hub=True) for n in range(1, count + 1)]
        return [*pool, *super().updates(context)]


class LFFedAvg(_PoolFirst):
    """The large farms first hand over their photos; then FedAvg."""

    name = "lf-fedavg"
    settings = ("large_farms", "pool_rounds")
    any_optimiser = True

    def asks_photos_of(self, farm: str, plan: Plan) -> bool:
        return farm in plan.recipe.large_farms

    def for_farms(self, recipe: Recipe, sizes: Mapping[str, int | None]) -> Recipe:
        """Unless they are named, the large farms are the larger half by files."""
        if unknown := set(recipe.large_farms) - sizes.keys():
            raise LeafcoopError(f"--large-farms {min(unknown)}: the farms are {', '.join(sizes)}.")
        if recipe.large_farms:
            return recipe
        if not any(sizes.values()):
            raise LeafcoopError(
                f"The hub cannot see farms' sizes. Give --large-farms, from: {', '.join(sizes)}."
            )
        by_size = sorted(sizes, key=lambda name: (-(sizes[name] or 0), name))
        return recipe.model_copy(update={"large_farms": tuple(by_size[: max(len(sizes) // 2, 1)])})


class PTFedAvg(_PoolFirst):
    """Every farm first hands over a share of its photos; then FedAvg on the rest."""

    name = "pt-fedavg"
    settings = ("share", "pool_rounds")
    any_optimiser = True

    def photos_to_hand_over(self, examples: Examples, plan: Plan) -> Examples:
        return examples[_share(examples, plan)]

    def local_rows(self, examples: Examples, plan: Plan) -> Array:
        return np.asarray(plan.trains_on(examples) & ~_share(examples, plan))


def _share(examples: Examples, plan: Plan) -> Array:
    photographs = np.unique(examples.photographs[plan.trains_on(examples)])
    shuffled = np.random.default_rng(plan.seed).permutation(photographs)
    return np.isin(examples.photographs, shuffled[: round(plan.recipe.share * len(photographs))])
