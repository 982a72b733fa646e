"""Particles are the columns of one float32 array. Positions are from the field's origin."""

import numpy as np

from beamtrack_collector.records import Integers, Singles
from beamtrack_inference.core.compiled import Single, compiled, cos_sin, inlined

X, Y, YAW, SCALE, BIAS, EAST, NORTH, TURN, ROW, FADES = range(10)
"""The pose, with its heading not wrapped; the odometry's errors of scale and of turn rate; the
move of the router that the cloud takes to have moved, if any; and a fractional row of the motion
library. From FADES on, each router has rows for its `Fit.fading`."""
POSE, MOVE = slice(X, YAW + 1), slice(EAST, TURN + 1)


@inlined
def shift(
    particles: Singles, index: int, forward: Single, sideways: Single, heading: Single
) -> None:
    """Move one in place, along axes that are turned by `heading`."""
    cos, sin = cos_sin(np.float32(heading))
    particles[X, index] += cos * forward - sin * sideways
    particles[Y, index] += sin * forward + cos * sideways


@inlined
def wander(particles: Singles, index: int, metres: float, radians: float) -> None:
    """A step of a random walk. Its heavy tails let a cloud that is slightly wrong walk back."""
    luck = np.random.random()
    size = 10 if luck < 0.01 else 3 if luck < 0.08 else 1
    particles[X, index] += size * metres * normal()
    particles[Y, index] += size * metres * normal()
    particles[YAW, index] += size * radians * normal()


@inlined
def normal() -> float:
    """Nearly: the sum of three uniform numbers, cut from one draw."""
    bits = np.random.randint(1 << 30)
    return ((bits & 1023) + (bits >> 10 & 1023) + (bits >> 20) - 1534.5) / 512


@compiled
def resample(weights: Singles, count: int, offset: float) -> Integers:
    """Systematic resampling; `offset` lies in [0, 1)."""
    chosen, scale = np.full(count, len(weights) - 1), count / weights.sum()
    filled, total = 0, 0.0
    for index in range(len(weights)):
        total += weights[index] * scale
        while filled < count and filled + offset < total:
            chosen[filled] = index
            filled += 1
    return chosen
