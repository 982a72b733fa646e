"""The paper's method from end to end, for measurements that each fix a position."""

from dataclasses import dataclass, replace

import numpy as np

from beamtrack_collector.records import Floats
from beamtrack_inference.label_free.kernel import Kernel, KernelMap, pick_landmarks
from beamtrack_inference.label_free.likelihood import DIMENSIONS, Likelihood, tangents
from beamtrack_inference.label_free.prior import Motion, Prior
from beamtrack_inference.label_free.spectral import spectral

SLOW_FEATURES = 16
SPECTRAL_PENALTY, REFINING_PENALTY = 1e-7, 1e-5
REFINING_LANDMARKS = 200
JITTERS = 10.0 ** np.arange(-5, -2.9, 0.5)
"""The refinement's choices, as shares of the prior's variance."""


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


def likeliest_jitter(time: Floats, xy: Floats, motion: Motion) -> float:
    """Of the JITTERS, the one under which a trajectory is most likely, at its best scale."""

    def density(share: float) -> float:
        prior = Prior(replace(motion, jitter=share * motion.stationary[0, 0]), time)
        energy = np.vdot(xy, prior.precision_times(xy))
        return float(xy.shape[1] * prior.log_normaliser - xy.size / 2 * np.log(energy))

    return float(max(JITTERS, key=density))


def learn_inverse(
    time: Floats, rows: Floats, motion: Motion, landmarks: int, rng: np.random.Generator
) -> Inverse:
    """Find the spectral solution, then climb the exact likelihood from it.

    The likelihood knows no measurement noise, and would gain by amplifying it. So where the
    spectral trajectory jitters, the climb is over maps of the slow features, which hold less noise.
    """
    kernel = Kernel.on(pick_landmarks(rows, landmarks, rng))
    slow, costs = spectral(time, rows, kernel, motion, SPECTRAL_PENALTY, SLOW_FEATURES)
    start = slow(rows)[:, :DIMENSIONS]
    slow = slow.scaled(costs[0] / costs)
    share = likeliest_jitter(time, start, motion)
    stacked = bool(share > JITTERS[0])
    if stacked:
        rows = slow(rows)
    likelihood = Likelihood(
        time,
        rows,
        Kernel.on(pick_landmarks(rows, REFINING_LANDMARKS, rng)),
        replace(motion, jitter=share * motion.stationary[0, 0]),
        REFINING_PENALTY,
        tangents(rows),
    )
    top = likelihood.map_of(likelihood.refine(likelihood.weights_for(start)))
    return Inverse(slow, top, stacked)
