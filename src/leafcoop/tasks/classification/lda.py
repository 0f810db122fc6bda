"""Linear discriminant analysis (LDA), from counts, class sums and second moments."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from threadpoolctl import ThreadpoolController

from leafcoop.data.examples import FOLDS, Examples
from leafcoop.federation.round import STATISTICS
from leafcoop.sums import Array, Arrays, Shapes, pack_symmetric, strip_prefix, unpack_symmetric
from leafcoop.tasks.classification.head import Head
from leafcoop.tasks.classification.sketch import CELLS_A_FEATURE, sketch_of, weights_in

LEAST_COUNT = 0.01
"""Less is what rounding leaves of a class that was subtracted."""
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
            # What all classes share decides nothing, and would cost float32 its precision.
            middle = self.counts @ self.means / self.counts.sum()
            weights[known] = self.solve(self.means[known] - middle, shrinkage)
            halfway = (weights * (self.means + middle)).sum(axis=1) / 2
            bias[known] = np.log(self.counts[known] / self.counts.sum()) - halfway[known]
        return Head(weights.astype(np.float32), bias.astype(np.float32), self.means.astype(np.float32))

    def solve(self, rows: Array, shrinkage: float) -> Array:
        """Each of `rows` times the inverse of the shrunk covariance."""
        shrunk = (1 - shrinkage) * self.covariance
        variance = mean_variance(self.counts, self.means, np.trace(self.covariance))
        shrunk[np.diag_indices_from(shrunk)] += shrinkage * variance
        with _THREADS.limit(limits=1, user_api="blas"):
            return np.asarray(cho_solve(_cholesky(shrunk.T), rows.T, check_finite=False).T)

    @property
    def scatter(self) -> Array:
        return np.asarray(self.covariance * max(self.counts.sum(), 1))


def mean_variance(counts: Array, means: Array, trace: Array) -> Array:
    """Of a feature, given the covariance's `trace`. All three may have further leading axes.

    One imagined photo, spread like the classes, keeps it above 0 when each class has one photo.
    """
    count = counts.sum(axis=-1)
    shares = counts / np.maximum(count, LEAST_COUNT)[..., None]
    middle = (shares[..., None, :] @ means)[..., 0, :]
    between = (shares * np.vecdot(means, means)).sum(axis=-1) - np.vecdot(middle, middle)
    return np.asarray(np.maximum((count * trace + between) / (count + 1), 1e-4) / means.shape[-1])


def _cholesky(covariance: Array) -> tuple[Array, bool]:
    """With a photo or two, the sums' rounding can outweigh the shrinkage and leave a negative eigenvalue."""
    try:
        factor: tuple[Array, bool] = cho_factor(covariance, check_finite=False)
    except np.linalg.LinAlgError:
        jitter = 2 * abs(np.linalg.eigvalsh(covariance)[0])
        factor = cho_factor(covariance + jitter * np.eye(len(covariance)), check_finite=False)
    return factor


def _semidefinite(covariance: Array) -> Array:
    """Without the residue of subtracting another runtime's features than those that were summed.

    That residue has negative eigenvalues, and positive ones of the same size that would tell of the photos.
    """
    rounding = 1e-3 * np.trace(covariance) / len(covariance)
    try:
        np.linalg.cholesky(covariance + rounding * np.eye(len(covariance)))
    except np.linalg.LinAlgError:
        values, basis = np.linalg.eigh(covariance)
        return np.asarray(basis * np.where(values > -1.5 * values[0], values, 0) @ basis.T)
    return covariance


@dataclass(frozen=True)
class Statistics:
    """Weighted sums: for each fold, or whole, as a single fold with a sketch of its photographs."""

    counts: Array
    """[fold, class]"""
    sums: Array
    """[fold, class, feature]"""
    moments: Array
    """[fold, upper triangle of feature by feature]"""
    sketch: Array | None = None

    @classmethod
    def of(cls, examples: Examples, classes: int, folds: int = FOLDS) -> "Statistics":
        """By fold, or with `folds=1` all together."""
        shapes = cls.shapes(classes, examples.features.shape[1], folds)
        result = cls(**{name: np.zeros(shape) for name, shape in shapes.items()})
        for fold in range(folds):
            rows = np.flatnonzero(examples.folds % folds == fold)
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                part = examples[rows[start : start + _ROWS_AT_ONCE]]
                membership = np.eye(classes)[part.labels] * part.weights[:, None]
                scaled = part.features * np.sqrt(part.weights)[:, None]
                result.counts[fold] += membership.sum(axis=0)
                result.sums[fold] += membership.T @ part.features
                result.moments[fold] += pack_symmetric(scaled.T @ scaled)
        return result

    @classmethod
    def whole(cls, examples: Examples, classes: int) -> "Statistics":
        return replace(cls.of(examples, classes, folds=1), sketch=sketch_of(examples))

    @classmethod
    def from_gaussians(cls, classes: Gaussians) -> "Statistics":
        """The sums that photos would give if they followed these Gaussians."""
        sums = classes.counts[:, None] * classes.means
        moments = pack_symmetric(classes.counts.sum() * classes.covariance + classes.means.T @ sums)
        return cls(*(np.stack([whole / FOLDS] * FOLDS) for whole in (classes.counts, sums, moments)))

    @staticmethod
    def shapes(classes: int, features: int, folds: int = FOLDS) -> Shapes:
        triangle = features * (features + 1) // 2
        return {"counts": (folds, classes), "sums": (folds, classes, features), "moments": (folds, triangle)}

    @classmethod
    def whole_shapes(cls, classes: int, features: int) -> Shapes:
        return {**cls.shapes(classes, features, folds=1), "sketch": (CELLS_A_FEATURE * features,)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Statistics":
        return cls(arrays["counts"], arrays["sums"], arrays["moments"], arrays.get("sketch"))

    def arrays(self) -> dict[str, Array]:
        return {name: array.astype(np.float32) for name, array in vars(self).items() if array is not None}

    def without(self, examples: Examples) -> Gaussians:
        """From all but these rows, whose weights must be those that they were summed with."""
        other = Statistics.of(examples, self.counts.shape[1], len(self.counts))
        left = self.counts - other.counts, self.sums - other.sums, self.moments - other.moments
        return Statistics(*left).gaussians()

    def without_fold(self, own: Examples, fold: int | None) -> Gaussians:
        """With none of a farm's photographs of that fold, whether or not the farm took part.

        A photograph falls in the same fold at the farm as in sums that are kept by fold. In whole ones, the
        sketch finds it.
        """
        if self.sketch is None or fold is None:
            return self.gaussians(fold)
        weights = weights_in(self.sketch, own, member=False)
        left = self.without(replace(own, weights=weights)[(own.folds == fold) & (weights > 0)])
        return replace(left, covariance=_semidefinite(left.covariance))

    def gaussians(self, without: int | None = None) -> Gaussians:
        """From all folds, or from all but one."""
        kept = (np.arange(len(self.counts)) != without).astype(np.float64)
        counts = kept @ self.counts
        counts[counts < LEAST_COUNT] = 0
        sums = np.tensordot(kept, self.sums, 1)
        means = np.divide(sums, counts[:, None], out=np.zeros_like(sums), where=counts[:, None] > 0)
        scatter = unpack_symmetric(kept @ self.moments, sums.shape[1]) - means.T @ sums
        return Gaussians(counts, means, scatter / max(counts.sum(), 1))


def statistics_in(state: Arrays) -> Statistics:
    return Statistics.from_arrays(strip_prefix(STATISTICS, state))
