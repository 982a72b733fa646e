"""A sweep as the sum of rays: one to the router, and one to each of its mirror images.

A ray's power in a sector is the station's pattern at the ray's bearing less the heading, times a
gain that depends on the bearing (the router's own pattern, a wall's extent), over distance squared.
"""

from dataclasses import dataclass
from functools import cached_property
from math import atan2, log, pi
from types import ModuleType
from typing import Any

import numpy as np
from numpy.random import Generator

from beamtrack_collector.records import Singles
from beamtrack_inference.models.tracker.likelihood import AIMS, Fit, Sweep
from beamtrack_inference.models.tracker.particles import YAW, X, Y, resample

DECIBEL = 10 / log(10)
"""dB per unit of natural logarithm."""
NEAR_FIELD = 0.05
"""m2 added to squared distances, so that power stays finite."""
ANGLES = 2048
"""Steps per turn in the tables; a power of two, so that a mask wraps them."""
LOUDEST = 150.0
"""dB: beyond this, powers would overflow."""
OUTLIER_VARIANCE = 30.0
OUTLIER_SHARE = 0.02
DIRECT_VARIANCE = 16.0
"""dB2: the range over which the direct ray's gain acts linearly."""
LASTING = 8.0
"""An error in the gains lasts for many sweeps, so it counts this many times a fading one."""
BLOCKED_MEAN, BLOCKED_VARIANCE, BLOCKED_SHARE = -13.0, 40.0, 0.1


def explain(
    xp: ModuleType, direct: Any, rest: Any, snr: Any, heard: Any, variances: Any
) -> tuple[Any, ...]:
    """The fields of a `Fit`, from (n, h) powers. `xp` is numpy, or torch in training.

    Both parts fade and the direct one may be blocked, so the gain of each is fitted and
    integrated out. `heard` is a mask, or None if every column was heard. `variances` are those of
    a sector's noise, of what reflections add to it, and of the gains of the two parts.
    """
    noise, scatter, direct_fading, rest_fading = variances
    ones = xp.ones(snr.shape[-1], dtype=xp.float32)

    def total(values: Any) -> Any:
        return (values if heard is None else values * heard) @ ones

    # A first guess of the direct ray's gain, which may be 20 dB down, matches the mean level.
    power, count = direct + rest, total(ones)
    level = total(snr - DECIBEL * xp.log(power)) / count
    gain = (1 + (xp.exp(level / DECIBEL) - 1) * count / total(direct / power)).clip(0.02, 2.0)
    power = direct * gain[:, None] + rest
    reflected = rest / power
    residual = snr - DECIBEL * xp.log(power)
    precision = 1 / (noise + scatter * reflected * reflected)

    # One robust Gauss-Newton step on both gains.
    weight = precision / (1 + residual * residual * (precision / 12))
    share = 1 - reflected
    on_direct, on_rest = weight * share, weight * reflected
    dd = total(on_direct * share) + 1 / DIRECT_VARIANCE
    rr = total(on_rest * reflected) + 1 / rest_fading
    dr, d, r = total(on_direct * reflected), total(on_direct * residual), total(on_rest * residual)
    determinant = dd * rr - dr * dr
    direct_step, rest_gain = (rr * d - dr * r) / determinant, (dd * r - dr * d) / determinant
    residual = residual - direct_step[:, None] - (rest_gain - direct_step)[:, None] * reflected

    square = residual * residual
    misfit = square * precision
    density = xp.sqrt(precision) * xp.exp(-0.5 * misfit.clip(max=50.0))
    density = density + (OUTLIER_SHARE * OUTLIER_VARIANCE**0.5) / (OUTLIER_VARIANCE + square)
    direct_gain = DECIBEL * xp.log(gain) + direct_step
    clear = xp.exp(direct_gain**2 * (-0.5 / direct_fading)) * direct_fading**-0.5
    blocked = xp.exp((direct_gain - BLOCKED_MEAN) ** 2 * (-0.5 / BLOCKED_VARIANCE))
    prior = clear + blocked * (BLOCKED_SHARE * BLOCKED_VARIANCE**-0.5) + 1e-5
    fading = xp.log(prior / xp.sqrt(determinant * rest_fading))
    fading = fading - 2.5 * xp.log(1 + rest_gain**2 * (0.2 / rest_fading))
    return total(xp.log(density)) + fading, level, residual, misfit, direct_gain


@dataclass(frozen=True, eq=False)
class Rays:
    pattern: Singles
    """(ANGLES, sectors) The station's power by bearing less heading."""
    sources: Singles
    """(channels, rays, 2) The router, then its mirror images."""
    gains: Singles
    """(channels, rays, ANGLES) Power at 1 m, by bearing."""
    floor: Singles
    """(1,) Power that comes from no ray."""
    variances: Singles
    """(4,) As `explain` takes them."""

    @cached_property
    def _turns(self) -> Any:
        """(AIMS, rays, 1) A mirror image turns the other way."""
        senses = np.where(np.arange(self.gains.shape[1]) == 0, 1, -1)
        return np.multiply.outer(AIMS, senses)[..., None].astype(np.float32)

    @cached_property
    def _first_gain(self) -> Any:
        return np.arange(self.gains.shape[1], dtype=np.int32)[:, None] * ANGLES

    def direct_gains(self, channel: int, x: float, y: float) -> Singles:
        """(AIMS,) The direct ray's gain in dB toward a place, for each aim of the router."""
        router = self.sources[channel, 0].tolist()
        steps = _step(atan2(router[1] - y, router[0] - x) - self._turns[:, 0, 0])
        gains: Singles = DECIBEL * np.log(self.gains[channel, 0].take(steps))
        return gains

    def fit(self, particles: Singles, sweep: Sweep) -> Fit:
        sources = self.sources[sweep.channel]
        dx, dy = sources[:, :1] - particles[X], sources[:, 1:] - particles[Y]
        bearing = np.arctan2(dy, dx)
        gains = self.gains[sweep.channel].take(
            _step(bearing - self._turns[sweep.aim]) + self._first_gain
        )
        gains /= dx * dx + dy * dy + NEAR_FIELD
        rays = self.pattern.take(sweep.heard, axis=1).take(_step(bearing - particles[YAW]), axis=0)
        rest = np.einsum("kn,knh->nh", gains[1:], rays[1:]) + self.floor
        direct = rays[0] * gains[0][:, None]
        variances = self.variances.tolist()
        variances[2] += LASTING * sweep.excess
        return Fit(*explain(np, direct, rest, sweep.snr.clip(-LOUDEST, LOUDEST), None, variances))

    def face(self, particles: Singles, sweep: Sweep, rng: Generator) -> Singles:
        residual = sweep.snr - DECIBEL * np.log(self.pattern[:, sweep.heard])
        deviation = np.abs(residual - residual.mean(axis=1, keepdims=True)).sum(axis=1)
        # Reflections are left out, so the fit is taken lightly and any heading stays possible.
        chance = np.exp((deviation.min() - deviation) * 0.4)
        chance = 0.85 * chance / chance.mean() + 0.15
        steps = rng.permutation(resample(chance, particles.shape[1], rng.random()))
        x, y = self.sources[sweep.channel, 0]
        bearing = np.arctan2(y - particles[Y], x - particles[X])
        particles[YAW] = bearing - steps * (2 * pi / ANGLES)
        log_weights: Singles = -np.log(chance[steps])
        return log_weights


def _step(angle: Singles) -> Any:
    return np.rint(angle * (ANGLES / (2 * pi))).astype(np.int32) & (ANGLES - 1)
