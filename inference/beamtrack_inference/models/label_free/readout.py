"""Kernel ridge regression onto model-made labels, judged on blocks of time that it never saw."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.linalg import solve, solve_triangular
from scipy.stats import chi2

from beamtrack_collector.records import Floats, Singles
from beamtrack_inference.models.label_free.kernel import Kernel, KernelMap, blocks

FOLDS = 5
BLOCKS_PER_FOLD = 4
RIDGES = 10.0 ** np.arange(-3, 3)
COVERAGE = 0.95


class Ridge:
    """Regression from one set of measurements onto any targets."""

    def __init__(self, rows: Singles, kernel: Kernel) -> None:
        self._kernel, self._basis = kernel, kernel.unit_basis(1e-7)
        self._values = np.empty((len(rows), self._basis.shape[1]), dtype=np.float32)
        for block in blocks(len(rows)):
            self._values[block] = kernel(rows[block]) @ self._basis
        self._mean = self._values.mean(axis=0, dtype=np.float64)
        self._values -= self._mean
        edges = np.linspace(0, len(rows), FOLDS * BLOCKS_PER_FOLD + 1).astype(int)
        parts = [slice(start, stop) for start, stop in pairwise(edges)]
        self._folds = [parts[fold::FOLDS] for fold in range(FOLDS)]
        grams = [
            np.sum([(v := self._values[part].astype(np.float64)).T @ v for part in fold], axis=0)
            for fold in self._folds
        ]
        self._gram: Floats = np.sum(grams, axis=0)
        self._without = [np.linalg.eigh(self._gram - gram) for gram in grams]

    def _ridged(self, ridge: float) -> Floats:
        return self._gram + ridge * np.eye(len(self._gram))

    def whitened(self, ridge: float) -> Singles:
        """(n, m) F such that F F' maps centred targets to their fit."""
        factor = np.linalg.cholesky(self._ridged(ridge)).astype(np.float32)
        return np.asarray(solve_triangular(factor, self._values.T, lower=True).T)

    def fit(self, targets: Floats) -> tuple[KernelMap, Floats]:
        """The map under the best ridge, and each row's value under a fit that left it out."""
        centre = targets.mean(axis=0)
        centred = targets - centre
        products = [
            sum(self._values[part].T @ centred[part] for part in fold) for fold in self._folds
        ]
        total = np.sum(products, axis=0)
        held_out = np.empty((len(RIDGES), *targets.shape))
        for fold, product, (values, vectors) in zip(
            self._folds, products, self._without, strict=True
        ):
            weights = vectors @ (
                vectors.T @ (total - product) / (values + RIDGES[:, None])[..., None]
            )
            for part in fold:
                held_out[:, part] = self._values[part] @ weights
        best = np.linalg.norm(held_out - centred, axis=2).sum(axis=1).argmin()
        weights = solve(self._ridged(RIDGES[best]), total, assume_a="pos")
        fitted = KernelMap(self._kernel, self._basis @ weights, centre - self._mean @ weights)
        return fitted, held_out[best] + centre


@dataclass(frozen=True, eq=False)
class Labels:
    """Model-made, for n keyframes."""

    xy: Floats
    velocity: Floats
    variance: Floats
    """(n,) Of each coordinate of `xy`."""
    errors: Floats
    """(n, 2) A random draw of how wrong `xy` may be."""


def log_variance(ridge: Ridge, misses: Floats, labels: Labels) -> tuple[KernelMap, Floats]:
    """Like `Ridge.fit`, for a variance whose 95% circle holds that share of the errors.

    An error is a held-out estimate's miss of its label, plus a draw of the label's own error.
    """
    typical = (misses**2).mean(axis=1) + labels.variance
    floor = np.median(typical) / 4 + 1e-12
    fitted, held_out = ridge.fit(np.log(typical + floor)[:, None])
    distances = ((misses + labels.errors) ** 2).sum(axis=1) / np.exp(held_out[:, 0])
    shift = np.log(np.quantile(distances, COVERAGE) / chi2.ppf(COVERAGE, 2) + 1e-6)
    return replace(fitted, offset=fitted.offset + shift), held_out[:, 0] + shift


def side_by_side(*maps: KernelMap) -> KernelMap:
    """One map with the outputs of several on the same kernel."""
    coefficients = np.hstack([each.coefficients for each in maps])
    return KernelMap(maps[0].kernel, coefficients, np.hstack([each.offset for each in maps]))
