"""Linear discriminant analysis (LDA), from counts, class sums and second moments."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from threadpoolctl import ThreadpoolController

from leafcoop.data.examples import FOLDS, Examples
from leafcoop.federation.round import STATISTICS
from leafcoop.sums import Array, Arrays, Shapes, pack_symmetric, strip_prefix, unpack_symmetric
from leafcoop.tasks.classification.head import Head

_ROWS_AT_ONCE = 4096
# NumPy and SciPy each bring a BLAS, and each one's idle threads spin against the other's working ones.
_THREADS = ThreadpoolController()


@dataclass(frozen=True)
class Gaussians:
    """The classes as Gaussians that share one covariance."""

    counts: Array
    means: Array
    covariance: Array

    def head(self, shrinkage: float) -> Head:
        """Linear discriminant analysis, with the covariance shrunk towards its mean variance."""
        known = self.counts > 0
        bias = np.full(len(known), -np.inf)
        weights = np.zeros_like(self.means)
        if known.any():
            shrunk = (1 - shrinkage) * self.covariance
            shrunk[np.diag_indices_from(shrunk)] += shrinkage * self._mean_variance()
            # What all classes share decides nothing, and would cost float32 its precision.
            middle = self.counts @ self.means / self.counts.sum()
            with _THREADS.limit(limits=1, user_api="blas"):
                factor = _cholesky(shrunk.T)
                weights[known] = cho_solve(factor, (self.means[known] - middle).T, check_finite=False).T
            halfway = (weights * (self.means + middle)).sum(axis=1) / 2
            bias[known] = np.log(self.counts[known] / self.counts.sum()) - halfway[known]
        return Head(weights.astype(np.float32), bias.astype(np.float32), self.means.astype(np.float32))

    def _mean_variance(self) -> float:
        """One imagined photo, spread like the classes, keeps it above 0 when each class has one photo."""
        count = self.counts.sum()
        between = self.counts @ np.square(self.means - self.counts @ self.means / count).sum(axis=1) / count
        spread = (count * np.trace(self.covariance) + between) / (count + 1)
        return max(float(spread), 1e-4) / len(self.covariance)


def _cholesky(covariance: Array) -> tuple[Array, bool]:
    """With a photo or two, the sums' rounding can outweigh the shrinkage and leave a negative eigenvalue."""
    try:
        factor: tuple[Array, bool] = cho_factor(covariance, check_finite=False)
    except np.linalg.LinAlgError:
        jitter = 2 * abs(np.linalg.eigvalsh(covariance)[0])
        factor = cho_factor(covariance + jitter * np.eye(len(covariance)), check_finite=False)
    return factor


@dataclass(frozen=True)
class Statistics:
    """Weighted sums for each fold."""

    counts: Array
    """[fold, class]"""
    sums: Array
    """[fold, class, feature]"""
    moments: Array
    """[fold, upper triangle of feature by feature]"""

    @classmethod
    def of(cls, examples: Examples, classes: int) -> "Statistics":
        features = examples.features.shape[1]
        result = cls(**{name: np.zeros(shape) for name, shape in cls.shapes(classes, features).items()})
        for fold in range(FOLDS):
            rows = np.flatnonzero(examples.folds == fold)
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                part = examples[rows[start : start + _ROWS_AT_ONCE]]
                membership = np.eye(classes)[part.labels] * part.weights[:, None]
                scaled = part.features * np.sqrt(part.weights)[:, None]
                result.counts[fold] += membership.sum(axis=0)
                result.sums[fold] += membership.T @ part.features
                result.moments[fold] += pack_symmetric(scaled.T @ scaled)
        return result

    @classmethod
    def from_gaussians(cls, classes: Gaussians) -> "Statistics":
        """The sums that photos would give if they followed these Gaussians."""
        sums = classes.counts[:, None] * classes.means
        moments = pack_symmetric(classes.counts.sum() * classes.covariance + classes.means.T @ sums)
        return cls(*(np.stack([whole / FOLDS] * FOLDS) for whole in (classes.counts, sums, moments)))

    @staticmethod
    def shapes(classes: int, features: int) -> Shapes:
        triangle = features * (features + 1) // 2
        return {"counts": (FOLDS, classes), "sums": (FOLDS, classes, features), "moments": (FOLDS, triangle)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Statistics":
        return cls(arrays["counts"], arrays["sums"], arrays["moments"])

    def arrays(self) -> dict[str, Array]:
        return {name: array.astype(np.float32) for name, array in vars(self).items()}

    def __sub__(self, other: "Statistics") -> "Statistics":
        return Statistics(self.counts - other.counts, self.sums - other.sums, self.moments - other.moments)

    def gaussians(self, without: int | None = None) -> Gaussians:
        """From all folds, or from all but one."""
        kept = (np.arange(len(self.counts)) != without).astype(np.float64)
        counts = kept @ self.counts
        counts[counts < 0.01] = 0  # what rounding leaves of a class that was subtracted
        sums = np.tensordot(kept, self.sums, 1)
        means = np.divide(sums, counts[:, None], out=np.zeros_like(sums), where=counts[:, None] > 0)
        scatter = unpack_symmetric(kept @ self.moments, sums.shape[1]) - means.T @ sums
        return Gaussians(counts, means, scatter / max(counts.sum(), 1))


def statistics_in(state: Arrays) -> Statistics:
    return Statistics.from_arrays(strip_prefix(STATISTICS, state))
