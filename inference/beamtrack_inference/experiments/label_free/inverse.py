"""The paper's method from end to end, for measurements that each fix a position."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.linear_model import LinearRegression

from beamtrack_collector.records import Floats
from beamtrack_inference.experiments.label_free.likelihood import DIMENSIONS, Likelihood, tangents
from beamtrack_inference.models.label_free.kernel import Kernel, KernelMap, pick_landmarks
from beamtrack_inference.models.label_free.prior import Motion, Prior
from beamtrack_inference.models.label_free.spectral import spectral

SLOW_FEATURES = 16
SPECTRAL_PENALTY, REFINING_PENALTY = 1e-7, 1e-4
REFINING_LANDMARKS = 200
ROUNDS = 3
DEGREES_OF_FREEDOM = 6
MAX_BASIS_ERROR = 0.002
"""The mean squared error with which a basis must fit the spectral solution, of unit variance."""
JITTERS = 10.0 ** np.arange(-5, -2.9, 0.5)
"""The jitters that the refinement tries, as shares of the prior's variance."""


@dataclass(frozen=True, eq=False)
class Inverse:
    """Maps from measurements to positions, each right up to an affine map."""

    slow: KernelMap
    """The slow features, weighted by their inverse costs."""
    top: KernelMap
    stacked: bool
    """Whether `top` reads the slow features rather than the measurements."""

    def spectral(self, rows: Floats) -> Floats:
        return self.slow(rows)[:, :DIMENSIONS]

    def refined(self, rows: Floats) -> Floats:
        return self.top(self.slow(rows) if self.stacked else rows)


def with_likeliest_jitter(motion: Motion, time: Floats, xy: Floats) -> Motion:
    """`motion` with the jitter under which the trajectory, at its best scale, is most likely."""

    def density(candidate: Motion) -> float:
        prior = Prior(candidate, time)
        energy = np.vdot(xy, prior.precision_times(xy))
        return float(xy.shape[1] * prior.log_normaliser - xy.size / 2 * np.log(energy))

    return max((replace(motion, jitter=j) for j in JITTERS * motion.stationary[0, 0]), key=density)


def refine(time: Floats, rows: Floats, kernel: Kernel, motion: Motion, xy: Floats) -> KernelMap:
    """Raise the likelihood from the trajectory `xy`, refitting the prior to it between rounds.

    The process noise is reweighted to have Student's tails. Under Gaussian noise, the map would
    shrink the floor's edges to soften the sharp turns made there.
    """
    along, noise_factors = tangents(rows), None
    for _ in range(ROUNDS):
        prior = Prior(with_likeliest_jitter(motion, time, xy), time, noise_factors=noise_factors)
        likelihood = Likelihood(prior, rows, kernel, REFINING_PENALTY, along)
        mapping = likelihood.map_of(likelihood.refine(likelihood.weights_for(xy)))
        xy = mapping(rows)
        squared_innovations = prior.squared_innovations(xy)
        noise_factors = (
            DEGREES_OF_FREEDOM + squared_innovations / np.median(squared_innovations)
        ) / (DEGREES_OF_FREEDOM + 1)
    return mapping


def learn_inverse(
    time: Floats, rows: Floats, motion: Motion, landmarks: int, rng: np.random.Generator
) -> Inverse:
    """Find the spectral solution, then refine it under the exact likelihood.

    The refinement works in a small basis. If the measurements lie on a surface too winding for that
    basis to represent the spectral solution, it reads the slow features, which have unrolled it.
    """
    kernel = Kernel.on(pick_landmarks(rows, landmarks, rng))
    slow, costs = spectral(time, rows, kernel, motion, SPECTRAL_PENALTY, SLOW_FEATURES)
    start = slow(rows)[:, :DIMENSIONS]
    slow = slow.scaled(costs[0] / costs)
    for inputs in (rows, slow(rows)):
        small = Kernel.on(pick_landmarks(inputs, REFINING_LANDMARKS, rng))
        values = small(inputs) @ small.unit_basis()
        fitted = LinearRegression().fit(values, start).predict(values)
        if np.mean((fitted - start) ** 2) < MAX_BASIS_ERROR:
            break
    return Inverse(slow, refine(time, inputs, small, motion, start), stacked=inputs is not rows)
