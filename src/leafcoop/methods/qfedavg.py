"""q-FedAvg (Li et al. 2020): farms with a higher loss count for more.

With L = 1/rate, F the loss at the received weights and g = L (w - w_farm), a farm of n photographs sends
Δ = n F^q g and h = n (q F^(q-1) |g|² + L F^q), and the hub sets w ← w - ΣΔ / Σh. The factor n makes q = 0
FedAvg. Both are sent divided by L, which cancels and keeps them within the range of fixed point.
"""

import numpy as np

from leafcoop.federation.plan import Context
from leafcoop.methods.fedavg import FedAvg, LocalUpdate
from leafcoop.sums import Shapes


class QFedAvg(FedAvg):
    """FedAvg in which farms with a higher loss count for more."""

    settings = ("q",)

    def extra_shapes(self, context: Context) -> Shapes:
        return {"divisor": (1,)}

    def weigh(self, context: Context, update: LocalUpdate) -> tuple[float, float]:
        q, loss = context.plan.recipe.q, float(np.clip(update.loss, 1e-10, 1e10))
        squared = float(np.square(update.change, dtype=float).sum())
        return loss**q, q * loss ** (q - 1) * squared / update.rate + loss**q
