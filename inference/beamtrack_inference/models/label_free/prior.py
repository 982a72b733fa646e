"""The Newtonian motion prior, at any times, in time and memory linear in their number."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

from beamtrack_collector.records import Floats

STEP_FLOOR = 1e-10
"""This share of the stationary covariance is added to each step's, which is zero at equal times."""


@dataclass(frozen=True)
class Motion:
    """Each coordinate is a unit mass pushed by white noise: x'' = -spring x - friction x' + noise.

    The spring and the friction only make the process stationary. Sampled positions carry white
    jitter, which stands for the measurement noise that passes through the map.
    """

    spring: float
    friction: float
    noise_density: float
    jitter: float
    """The variance of the white noise on sampled positions."""

    @classmethod
    def wandering(cls, seconds: float, jitter: float) -> Self:
        """Critically damped, with unit variance, and with a correlation time of `seconds`."""
        return cls(seconds**-2, 2 / seconds, 4 * seconds**-3, jitter)

    @property
    def stationary(self) -> Floats:
        """(2, 2) The covariance of position and velocity."""
        return np.diag([1 / self.spring, 1.0]) * self.noise_density / (2 * self.friction)

    def transitions(self, intervals: Floats) -> tuple[Floats, Floats]:
        """(n, 2, 2) each: the paper's A, and the covariance of its w, over each interval."""
        half = self.friction / 2
        root = np.sqrt(complex(half**2 - self.spring)) + 1e-9 * half  # it divides, below
        slow = np.exp((root - half) * intervals)
        odd = -slow * np.expm1(-2 * root * intervals) / (2 * root)
        even = slow - root * odd
        drift = np.array([[half, 1.0], [-self.spring, -half]])
        step = even.real[:, None, None] * np.eye(2) + odd.real[:, None, None] * drift
        return step, self.stationary * (1 + STEP_FLOOR) - step @ self.stationary @ step.mT


def chain_bands(step: Floats, precision: Floats, own: Floats) -> Floats:
    """The lower bands of the precision of n states of size k, in LAPACK's layout.

    `s[i + 1] - step[i] @ s[i]` has `precision[i]`, and state i alone has `own[i]` besides.
    """
    count, size = own.shape[:2]
    blocks = np.zeros((count, 3 * size, size))
    blocks[:, :size] = own
    blocks[1:, :size] += precision
    blocks[:-1, :size] += step.mT @ precision @ step
    blocks[:-1, size : 2 * size] = -precision @ step
    column = np.arange(size)
    return np.stack([blocks[:, column + band, column].ravel() for band in range(2 * size)])


class Prior:
    """The Gaussian over one coordinate's values at n ascending times.

    Its precision, the paper's Omega, is dense. That of positions and velocities together is
    banded, so Omega is applied and never formed.
    """

    def __init__(
        self,
        motion: Motion,
        time: Floats,
        noise: Floats | None = None,
        noise_factors: Floats | None = None,
    ) -> None:
        """`noise` gives each sample its own jitter; `noise_factors` scale each step's variance."""
        self._noise = np.full(len(time), motion.jitter) if noise is None else noise
        step, covariance = motion.transitions(np.diff(time))
        self._step, self._covariance = step, covariance
        if noise_factors is not None:
            covariance = covariance * noise_factors[:, None, None]
        own = np.zeros((len(time), 2, 2))
        own[0] = np.linalg.inv(motion.stationary)
        own[:, 0, 0] += 1 / self._noise
        bands = chain_bands(step, np.asarray(np.linalg.inv(covariance)), own)
        self._factor = cholesky_banded(bands, lower=True)
        self._states = np.linalg.slogdet(np.concatenate([[motion.stationary], covariance]))[1].sum()

    def smooth(self, values: Floats) -> tuple[Floats, Floats]:
        """(n, k) each: the most likely positions and velocities behind k columns of samples."""
        weighted = np.zeros((2 * len(values), values.shape[1]), order="F")
        weighted[::2] = values / self._noise[:, None]
        states = cho_solve_banded(
            (self._factor, True), weighted, overwrite_b=True, check_finite=False
        )
        return states[::2], states[1::2]

    def squared_innovations(self, values: Floats) -> Floats:
        """(n - 1,) The squared Mahalanobis length of each step's w, without `noise_factors`."""
        states = np.stack(self.smooth(values), axis=1)
        innovations = states[1:] - self._step @ states[:-1]
        return np.asarray(
            (innovations * np.linalg.solve(self._covariance, innovations)).sum(axis=(1, 2))
        )

    def precision_times(self, values: Floats) -> Floats:
        """(n, k) Omega @ values."""
        return (values - self.smooth(values)[0]) / self._noise[:, None]

    @property
    def log_normaliser(self) -> float:
        """The log density of one coordinate that is zero throughout."""
        joint = 2 * np.log(self._factor[0]).sum()
        return -0.5 * float(np.log(2 * np.pi * self._noise).sum() + self._states + joint)
