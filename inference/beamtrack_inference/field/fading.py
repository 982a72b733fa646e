"""How likely a sweep is, given the power that each ray should bring to each sector.

From one sweep to the next, every ray fades on its own, and a person may block it. So the gains of
all rays, and one common to the sweep, are fitted and then integrated out by Laplace's method. What
is left is noise with heavy tails, whose size is fitted to the sweep as well. A missed sector counts
by the chance that its level lies under the receiver's threshold.

Levels are natural logarithms of the SNR. Blocks of LANES lie along the last axis, as in tracing.
"""

from typing import NamedTuple

import numpy as np

from beamtrack_collector.records import Singles
from beamtrack_inference.core.compiled import (
    HALF,
    ONE,
    ZERO,
    Single,
    exp,
    inlined,
    log,
    single,
)
from beamtrack_inference.field.tracing import LANES, Traced

STEPS = 2
"""Of Gauss and Newton's method. A third explains sweeps better, but places them no better."""
NOISE_FREEDOM, GAIN_FREEDOM, SIZE_FREEDOM = single(8), single(3), single(6)
"""Degrees of freedom of a sector's noise, a ray's gain, and the size of a sweep's noise."""
OUTLIER = single(16)
"""A squared residual counts at most so many variances towards that size."""
LARGEST_FALL, LARGEST_RISE = single(-3), single(1.5)
"""Of a gain in one step."""
LOGISTIC_VARIANCE = single(0.35)
"""Widens a logistic threshold as normal noise of unit variance would."""
UNSEEN_VARIANCE = single(0.4)
"""Of a pattern in a direction that training never saw."""
HEARD, UNKNOWN, MISSED = 1, 0, -1
"""Sectors after the last heard one are unknown, since the sweep may have been cut short."""


class Noise(NamedTuple):
    """Variances, but for the last four."""

    sector: Single = single(0.1)
    interference: Single = single(0.05)
    """Added as far as several rays share a sector."""
    scatter: Single = single(0.1)
    """Added as far as the diffuse power fills it."""
    direct_gain: Single = single(0.3)
    reflected_gain: Single = single(0.6)
    diffuse_gain: Single = single(0.4)
    common_gain: Single = single(0.1)
    novelty: Single = single(1)
    """By how many times their size the gains' variances grow where training never went."""
    threshold: Single = single(0)
    """The level at which half as many frames are heard as at best."""
    softness: Single = single(0.35)
    loss: Single = single(0.07)
    """The share of frames that is missed at any level."""


class Explained(NamedTuple):
    """Room for the results of one block. A part is a ray, the diffuse power, or the common gain."""

    score: Singles
    """(LANES,) The log likelihood, but for terms that no pose changes."""
    size: Singles
    """(LANES,) The variance of the sweep's noise over the usual one."""
    gains: Singles
    """(parts, LANES)"""
    expected: Singles
    """(parts, LANES) The gains before the sweep. They are 0 unless the caller sets them."""
    level: Singles
    """(sectors, LANES) Expected, with those gains."""
    slope: Singles
    """(sectors, LANES) Of the score, by that level."""
    weight: Singles
    """(sectors, LANES) Its curvature."""
    shares: Singles
    """(parts, sectors, LANES) Of each sector's power."""
    variance: Singles
    """(sectors, LANES) Before the size is applied."""
    spread: Singles
    """(parts, LANES) The variances of the gains."""
    step: Singles
    """(parts, LANES)"""
    normal: Singles
    """(parts, parts, LANES) The normal equations, and then their Cholesky factor."""


@inlined
def room_to_explain(parts: int, sectors: int) -> Explained:
    by_lane = np.empty((2, LANES), np.float32)
    by_part = np.zeros((4, parts, LANES), np.float32)
    by_sector = np.zeros((4, sectors, LANES), np.float32)
    return Explained(
        by_lane[0],
        by_lane[1],
        by_part[0],
        by_part[3],
        by_sector[0],
        by_sector[1],
        by_sector[2],
        np.ones((parts, sectors, LANES), np.float32),
        by_sector[3],
        by_part[1],
        by_part[2],
        np.empty((parts, parts, LANES), np.float32),
    )


@inlined
def hearing(level: Single, variance: Single, noise: Noise) -> tuple[Single, Single]:
    """The chance that a frame is strong enough, and the steepness of that in the level."""
    steepness = ONE / np.sqrt(noise.softness * noise.softness + LOGISTIC_VARIANCE * variance)
    return ONE / (ONE + exp((noise.threshold - level) * steepness)), steepness


@inlined
def explain(traced: Traced, levels: Singles, states: Singles, noise: Noise, out: Explained) -> None:
    """Fill `out` from (sectors, LANES) measured levels and their states."""
    parts, gains = len(out.gains), out.gains
    for part in range(parts):
        variance = noise.reflected_gain if part else noise.direct_gain
        variance = noise.diffuse_gain if part == parts - 2 else variance
        for lane in range(LANES):
            out.spread[part, lane] = variance * (ONE + noise.novelty * traced.novelty[lane])
    out.spread[-1], out.size[:], gains[:] = noise.common_gain, OUTLIER, out.expected
    for step in range(STEPS):
        _mix(traced.power, traced.unseen, len(levels), noise, out)
        _resize(levels, states, out)
        _linearise(levels, states, noise, out)
        _gather_equations(len(levels), out)
        _solve(out)
        for part in range(parts):
            for lane in range(LANES):
                change = out.step[part, lane]
                bounded = min(max(change, LARGEST_FALL), LARGEST_RISE)
                gains[part, lane] += bounded if step < STEPS - 1 else change
    # The last step is taken as linear, which leaves the slopes exactly balanced.
    for part in range(parts):
        for s in range(len(levels)):
            for lane in range(LANES):
                change = out.shares[part, s, lane] * out.step[part, lane]
                out.level[s, lane] += change
                out.slope[s, lane] -= out.weight[s, lane] * change
    _resize(levels, states, out)
    _total(levels, states, noise, out)


@inlined
def _mix(power: Singles, unseen: Singles, sectors: int, noise: Noise, out: Explained) -> None:
    """Each sector's level, the parts' shares in it, and its variance."""
    factors = np.empty((len(power), LANES), np.float32)
    total, purity = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    for part in range(len(power)):
        for lane in range(LANES):
            factors[part, lane] = exp(out.gains[part, lane] + out.gains[-1, lane])
    shares = out.shares
    for s in range(sectors):
        for lane in range(LANES):
            total[lane] = purity[lane] = ZERO
        for part in range(len(power)):
            for lane in range(LANES):
                total[lane] += factors[part, lane] * power[part, s, lane]
        for lane in range(LANES):
            out.level[s, lane] = log(total[lane])
            total[lane] = ONE / total[lane]
        for part in range(len(power)):
            for lane in range(LANES):
                # The floor keeps products clear of subnormal numbers, which are slow.
                share = max(factors[part, lane] * power[part, s, lane] * total[lane], single(1e-6))
                shares[part, s, lane] = share
                purity[lane] += share * share
        for lane in range(LANES):
            mixed = noise.interference * (ONE - purity[lane]) + noise.scatter * shares[-2, s, lane]
            out.variance[s, lane] = noise.sector + mixed + UNSEEN_VARIANCE * unseen[lane]


@inlined
def _resize(levels: Singles, states: Singles, out: Explained) -> None:
    squares, count = np.full(LANES, SIZE_FREEDOM), np.full(LANES, SIZE_FREEDOM)
    for s in range(len(levels)):
        for lane in range(LANES):
            heard, residual = max(states[s, lane], ZERO), levels[s, lane] - out.level[s, lane]
            square = residual * residual / out.variance[s, lane]
            squares[lane] += heard * min(square, OUTLIER * out.size[lane])
            count[lane] += heard
    for lane in range(LANES):
        out.size[lane] = squares[lane] / count[lane]


@inlined
def _linearise(levels: Singles, states: Singles, noise: Noise, out: Explained) -> None:
    for s in range(len(levels)):
        for lane in range(LANES):
            heard, missed = max(states[s, lane], ZERO), max(-states[s, lane], ZERO)
            residual = levels[s, lane] - out.level[s, lane]
            variance = out.variance[s, lane] * out.size[lane]
            weight = (
                heard * (NOISE_FREEDOM + ONE) / (NOISE_FREEDOM * variance + residual * residual)
            )
            strong, steepness = hearing(out.level[s, lane], variance, noise)
            too_weak = (ONE - noise.loss) * (ONE - strong)
            push = missed * too_weak / (too_weak + noise.loss) * strong * steepness
            out.weight[s, lane] = weight + push * steepness + single(1e-9)
            out.slope[s, lane] = weight * residual - push


@inlined
def _gather_equations(sectors: int, out: Explained) -> None:
    shares, weighted = out.shares, np.empty((sectors, LANES), np.float32)
    total = np.empty(LANES, np.float32)
    for part in range(len(shares)):
        total[:] = 0
        for s in range(sectors):
            for lane in range(LANES):
                weighted[s, lane] = shares[part, s, lane] * out.weight[s, lane]
                total[lane] += shares[part, s, lane] * out.slope[s, lane]
        for lane in range(LANES):
            out.step[part, lane] = total[lane]
        for other in range(part + 1):
            total[:] = 0
            for s in range(sectors):
                for lane in range(LANES):
                    total[lane] += weighted[s, lane] * shares[other, s, lane]
            for lane in range(LANES):
                out.normal[part, other, lane] = total[lane]


@inlined
def _solve(out: Explained) -> None:
    """Add the gains' priors, and turn `step` into the solution by Cholesky's method."""
    normal, step, parts = out.normal, out.step, len(out.step)
    total, prior = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    for i in range(parts):
        for lane in range(LANES):
            gain = out.gains[i, lane] - out.expected[i, lane]
            prior[lane] = (GAIN_FREEDOM + ONE) / (GAIN_FREEDOM * out.spread[i, lane] + gain * gain)
            step[i, lane] -= prior[lane] * gain
        for j in range(i + 1):
            for lane in range(LANES):
                total[lane] = normal[i, j, lane]
            for k in range(j):
                for lane in range(LANES):
                    total[lane] -= normal[i, k, lane] * normal[j, k, lane]
            for lane in range(LANES * (j < i)):
                normal[i, j, lane] = total[lane] / normal[j, j, lane]
                step[i, lane] -= normal[i, j, lane] * step[j, lane]
        for lane in range(LANES):
            normal[i, i, lane] = np.sqrt(max(total[lane], ZERO) + prior[lane])
            step[i, lane] /= normal[i, i, lane]
    _substitute_back(normal, step)


@inlined
def _substitute_back(factor: Singles, step: Singles) -> None:
    for i in range(len(step) - 1, -1, -1):
        for lane in range(LANES):
            step[i, lane] /= factor[i, i, lane]
        for j in range(i):
            for lane in range(LANES):
                step[j, lane] -= factor[i, j, lane] * step[i, lane]


@inlined
def _total(levels: Singles, states: Singles, noise: Noise, out: Explained) -> None:
    cost = np.empty(LANES, np.float32)
    for lane in range(LANES):
        cost[lane] = SIZE_FREEDOM * (log(out.size[lane]) + ONE / out.size[lane] - ONE)
    for s in range(len(levels)):
        for lane in range(LANES):
            heard, missed = max(states[s, lane], ZERO), max(-states[s, lane], ZERO)
            residual = levels[s, lane] - out.level[s, lane]
            variance = out.variance[s, lane] * out.size[lane]
            tail = log(ONE + residual * residual / (NOISE_FREEDOM * variance))
            silence = ONE - (ONE - noise.loss) * hearing(out.level[s, lane], variance, noise)[0]
            # One logarithm serves both, since a sector is heard or missed.
            chance = variance if heard else (ONE / (silence * silence) if missed else ONE)
            cost[lane] += heard * (NOISE_FREEDOM + ONE) * tail + log(chance)
    for part in range(len(out.gains)):
        for lane in range(LANES):
            gain = out.gains[part, lane] - out.expected[part, lane]
            spread = GAIN_FREEDOM * out.spread[part, lane]
            certainty = out.normal[part, part, lane] ** 2 * spread / (GAIN_FREEDOM + ONE)
            cost[lane] += (GAIN_FREEDOM + ONE) * log(ONE + gain * gain / spread) + log(certainty)
    for lane in range(LANES):
        out.score[lane] = -HALF * cost[lane]
