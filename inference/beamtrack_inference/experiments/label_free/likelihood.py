"""The exact log-likelihood of a map (equation 2), its penalised form (3), and an ascent on it."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize
from scipy.spatial import KDTree

from beamtrack_collector.records import Floats
from beamtrack_inference.models.label_free.kernel import Kernel, KernelMap
from beamtrack_inference.models.label_free.prior import Prior

DIMENSIONS = 2


def tangents(rows: Floats, neighbours: int = 16) -> Floats:
    """(n, 2, D) The plane that best fits each measurement's nearest neighbours."""
    near = rows[KDTree(rows).query(rows, neighbours)[1]]
    planes = np.linalg.svd(near - near.mean(axis=1, keepdims=True), full_matrices=False).Vh
    return planes[:, :DIMENSIONS]


class Likelihood:
    """Scores the maps onto a plane that one kernel's landmarks span.

    A map is given by its (r, 2) weights on the kernel's unit basis. Its outputs are centred, as the
    prior is. `directions` are those along which its stretch counts: every axis of the measurements
    in the paper. Their `tangents` are better, because a map can stretch across the surface that
    the measurements lie on without moving any of them.
    """

    def __init__(
        self,
        prior: Prior,
        rows: Floats,
        kernel: Kernel,
        penalty: float,
        directions: Floats | None = None,
    ) -> None:
        if directions is None:
            directions = np.broadcast_to(np.eye(rows.shape[1]), (*rows.shape, rows.shape[1]))
        self._kernel, self._basis = kernel, kernel.unit_basis()
        self._mean = kernel(rows).mean(axis=0)
        self._values = (kernel(rows) - self._mean) @ self._basis
        self._penalty = len(rows) * penalty
        self.constant = DIMENSIONS * prior.log_normaliser
        self.cost = self._values.T @ prior.precision_times(self._values)
        """(r, r) The paper's M for one output: the prior's term and the penalty."""
        self.cost = (self.cost + self.cost.T) / 2 + self._penalty * np.eye(len(self.cost))
        self.slopes = kernel.slopes(rows, directions) @ self._basis
        """(n, directions, r)"""

    def weights_of(self, mapping: KernelMap) -> Floats:
        """The weights of a map on the same kernel."""
        return self._basis.T @ self._kernel(self._kernel.landmarks) @ mapping.coefficients

    def weights_for(self, xy: Floats) -> Floats:
        """The weights of the map that comes closest to the outputs of any other method."""
        gram = self._values.T @ self._values + 1e-6 * np.eye(len(self.cost))
        return np.linalg.solve(gram, self._values.T @ xy)

    def map_of(self, weights: Floats) -> KernelMap:
        coefficients = self._basis @ weights
        return KernelMap(self._kernel, coefficients, -self._mean @ coefficients)

    def _value_and_gradient(self, weights: Floats) -> tuple[float, Floats]:
        slopes = self.slopes.reshape(-1, len(weights))
        jacobians = (slopes @ weights).reshape(len(self.slopes), -1, DIMENSIONS)
        stretch = jacobians.mT @ jacobians
        weighted = self.cost @ weights
        value = (
            self.constant + (np.linalg.slogdet(stretch)[1].sum() - np.vdot(weights, weighted)) / 2
        )
        inverse = jacobians @ np.linalg.inv(stretch)
        return float(value), slopes.T @ inverse.reshape(-1, DIMENSIONS) - weighted

    def penalised(self, weights: Floats) -> float:
        """Equation 3."""
        return self._value_and_gradient(weights)[0]

    def exact(self, weights: Floats) -> float:
        """Equation 2: the log density of the measurements, if the map inverts their cause."""
        return self.penalised(weights) + self._penalty * float(np.vdot(weights, weights)) / 2

    def rescaled(self, weights: Floats) -> Floats:
        """The best linear transform of the outputs, at which each costs 1 per sample."""
        factor = np.linalg.cholesky(weights.T @ self.cost @ weights / len(self.slopes))
        return np.asarray(solve_triangular(factor, weights.T, lower=True).T)

    def refine(self, weights: Floats, steps: int = 50) -> Floats:
        """Maximise equation 3 by L-BFGS, in coordinates in which its quadratic term is a sphere."""
        factor = np.linalg.cholesky(self.cost)
        inverse = solve_triangular(factor, np.eye(len(factor)), lower=True)

        def negated(flat: Floats) -> tuple[float, Floats]:
            value, gradient = self._value_and_gradient(inverse.T @ flat.reshape(weights.shape))
            return -value, -(inverse @ gradient).ravel()

        start = (factor.T @ self.rescaled(weights)).ravel()
        found = minimize(negated, start, jac=True, method="L-BFGS-B", options={"maxiter": steps})
        return np.asarray(inverse.T @ found.x.reshape(weights.shape))
