"""Particles are the columns of one float32 array. Positions are relative to the model's origin."""

import numpy as np
from numpy.random import Generator

from beamtrack_collector.records import Integers, Singles

X, Y, YAW, ROW, FORWARD, SIDEWAYS, SPIN, SCALE, BIAS = range(9)
"""The pose, with its heading not wrapped; a fractional row of the motion library; a velocity added
to the library's; and the odometry's errors of scale and of turn rate."""
WIDTH = 9
POSE = slice(X, YAW + 1)
IMPROVISED = slice(FORWARD, SPIN + 1)
TURN = np.float32(2 * np.pi)

_POOL = 1 << 16
_source = np.random.default_rng(0)
_NORMAL = _source.standard_normal((6, _POOL), dtype=np.float32)
_HEAVY = _NORMAL[:3] * _source.choice(np.array([1, 3, 10], np.float32), _POOL, p=[0.88, 0.1, 0.02])


def noise(count: int, rng: Generator) -> tuple[Singles, Singles]:
    """(3, count) with heavy tails, and (3, count) normal.

    The tails let a cloud that is slightly wrong walk back. Cutting both from a pool saves a tenth
    of an update.
    """
    first = int(rng.random() * (_POOL - count))
    return _HEAVY[:, first : first + count], _NORMAL[3:, first : first + count]


def wrapped(angle: Singles) -> Singles:
    turns: Singles = np.rint(angle / TURN)
    return angle - TURN * turns


def shift(particles: Singles, forward: Singles, sideways: Singles, heading: Singles) -> None:
    """Move in place along axes that are turned by `heading`."""
    cos, sin = np.cos(heading), np.sin(heading)
    particles[X] += cos * forward - sin * sideways
    particles[Y] += sin * forward + cos * sideways


def resample(weights: Singles, count: int, offset: float = 0.5) -> Integers:
    """Systematic resampling; `offset` lies in [0, 1)."""
    total = weights.cumsum(dtype=np.float64)
    ends = (total * (count / total[-1]) + offset).astype(np.int64)
    return np.bincount(ends, minlength=count)[:count].cumsum().clip(max=len(weights) - 1)
