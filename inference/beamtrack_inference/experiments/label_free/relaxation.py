"""The semidefinite relaxation (equation 6), whose optimum no map in the same basis can beat."""

from dataclasses import dataclass
from importlib import import_module
from itertools import combinations

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Floats
from beamtrack_inference.experiments.label_free.likelihood import DIMENSIONS, Likelihood

ROUNDING_EIGENVECTORS = 6
MAX_ENTRIES = 10_000_000
"""Samples times basis functions squared: the size of the constraint matrix."""


@dataclass(frozen=True, eq=False)
class Relaxed:
    bound: float
    """At least `Likelihood.penalised` of any weights."""
    weights: Floats
    """The best pair of the optimum's top eigenvectors."""


def relax(likelihood: Likelihood) -> Relaxed:
    """Solve the relaxation through its dual, so that the bound holds however the solver stops.

    Turning the two outputs changes nothing and the problem is concave, so an optimal Z is the
    identity times one block W. What remains is: maximise sum log tr(J_i W) - tr(M W) over W >= 0.
    As log t <= u t - 1 - log u, any u > 0 with sum u_i J_i <= M bounds that by -sum(1 + log u_i).
    """
    count, _, size = likelihood.slopes.shape
    if count * size**2 > MAX_ENTRIES:
        raise BeamtrackError(
            f"{count} samples on {size} landmarks are too many for the semidefinite relaxation; "
            "use fewer of either, or the spectral solution"
        )
    try:
        cvxpy = import_module("cvxpy")
    except ImportError:
        raise BeamtrackError(
            "the semidefinite relaxation needs cvxpy; run: pip install '.[sdp]'"
        ) from None

    whiten = np.linalg.inv(np.linalg.cholesky(likelihood.cost)).T  # M becomes the identity
    slopes = likelihood.slopes @ whiten
    stretches = (slopes.mT @ slopes).reshape(count, -1)
    # The solver wants numbers near 1: u_i = share_i / scale_i, with every share 1 just feasible.
    scale = (slopes**2).sum(axis=(1, 2))
    scale *= np.linalg.eigvalsh((1 / scale @ stretches).reshape(size, size))[-1]
    stretches /= scale[:, None]
    shares = cvxpy.Variable(count)
    limit = cvxpy.reshape(shares @ stretches, (size, size), order="C") << np.eye(size)
    problem = cvxpy.Problem(cvxpy.Maximize(cvxpy.sum(cvxpy.log(shares))), [limit])
    problem.solve(solver=cvxpy.SCS, eps=1e-3)

    found = np.maximum(shares.value, 1e-9)
    found /= np.linalg.eigvalsh((found @ stretches).reshape(size, size))[-1]
    bound = likelihood.constant - DIMENSIONS / 2 * (1 + np.log(found / scale)).sum()
    top = (whiten @ np.linalg.eigh(limit.dual_value).eigenvectors[:, -ROUNDING_EIGENVECTORS:]).T
    pairs = (likelihood.rescaled(np.column_stack(pair)) for pair in combinations(top, DIMENSIONS))
    return Relaxed(float(bound), max(pairs, key=likelihood.penalised))
