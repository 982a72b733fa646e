"""The field of beams: a sweep is the sum of rays, each of which fades on its own."""

from dataclasses import dataclass
from functools import cached_property
from math import tau
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from beamtrack_collector.records import Integers, Singles
from beamtrack_inference.core.compiled import ONE, ZERO, compiled, exp, inlined, log
from beamtrack_inference.field.fading import (
    HEARD,
    MISSED,
    SIZE_FREEDOM,
    UNKNOWN,
    UNSEEN_VARIANCE,
    Explained,
    Noise,
    explain,
    hearing,
    room_to_explain,
)
from beamtrack_inference.field.interface import FADING, YAW, Fit, Sweep, X, Y
from beamtrack_inference.field.tracing import LANES, Tables, Traced, room_for, trace, trace_back

DECIBEL = np.float32(10 / np.log(10))
"""dB per unit of natural logarithm."""
LOUDEST = np.float32(150)
"""dB: beyond this, powers would overflow."""
FACING_ROW = 1
"""The patterns' elevation that stands for all, where the distance is not known."""
INDIRECT_DOUBT, SURPRISE_DOUBT, NOVELTY_DOUBT = 1.5, 2.0, 2.0
"""A sweep points less surely to its pose where it comes by reflections, where it is stronger or
weaker than expected, and where training seldom went."""
USUAL_VARIANCE = 0.1
POOL = 4096
"""Random numbers are cut from so many, which is quicker than drawing each."""
CUT_SHORT_SHARE = 0.1


class Inspection(NamedTuple):
    """How n sweeps fit their own poses."""

    score: Singles
    """(n,) The log likelihood."""
    level: Singles
    """(n, sectors) Expected, as a natural logarithm."""
    slope: Singles
    """(n, sectors) Of the score, by that level."""
    weight: Singles
    """(n, sectors) The score's curvature."""
    shares: Singles
    """(n, rays) Of the power."""
    gains: Singles
    """(n, rays) Each ray's fitted gain over the field's, the common one included."""
    moves: Singles
    """(n, 3) The score's gradient by the pose, if gradients were asked for."""


@dataclass(frozen=True, eq=False)
class Rays:
    tables: Tables
    noise: Noise
    end_of: Integers
    """(channels,) Who began an exchange does not change its rays."""

    @property
    def places(self) -> Singles:
        return self.tables.sources[self.end_of, 0, :YAW]

    def fit(self, poses: Singles, sweep: Sweep, fading: Singles | None = None) -> Fit:
        end = self.end_of.item(sweep.channel)
        # The threshold is the receiver's, and stays where it is when the gains drift.
        drift = sweep.drift.sum() / np.float32(len(sweep.drift) * DECIBEL)
        noise = self.noise._replace(threshold=self.noise.threshold - drift)
        poses = np.ascontiguousarray(poses)  # any other layout would be compiled for anew
        if fading is None:
            fading = np.zeros((FADING, poses.shape[1]), dtype=np.float32)
        return _fit(self.tables, noise, end, poses, sweep.snr - sweep.drift, fading)

    def inspect(
        self, end: int, poses: Singles, snr: Singles, gradient: Tables | None = None
    ) -> Inspection:
        """Also adds the summed score's gradient to `gradient`."""
        into, wanted = gradient or self.tables, gradient is not None
        poses, snr = np.array(poses, order="C"), np.array(snr, order="C")
        return _inspect(self.tables, self.noise, end, poses, snr, into, wanted)

    @cached_property
    def _shapes(self) -> Singles:
        """(patterns, sectors, azimuths) In dB."""
        return np.ascontiguousarray(DECIBEL * np.log(self.tables.patterns[:, FACING_ROW].mT))

    def face(self, poses: Singles, sweep: Sweep, rng: Generator) -> Singles:
        end, count = self.end_of[sweep.channel], poses.shape[1]
        if self.tables.router_sends[end]:
            return np.zeros(count, dtype=np.float32)
        heard = ~np.isnan(sweep.snr)
        residual = sweep.snr[heard, None] - self._shapes[self.tables.pattern_of[end], heard]
        deviation = np.abs(residual - residual.mean(axis=0)).sum(axis=0)
        # The strongest ray may be any of them, or none: the fit is taken lightly.
        chance = np.exp((deviation.min() - deviation) * 0.3)
        chance = 0.75 * chance / chance.mean() + 0.25
        steps = rng.choice(len(chance), count, p=chance / chance.sum())
        x, y, _ = self.tables.sources[end, 0]
        bearing = np.arctan2(y - poses[Y], x - poses[X])
        poses[YAW] = bearing - (steps + rng.uniform(-0.5, 0.5, count)) * (tau / len(chance))
        log_weights: Singles = -np.log(chance[steps])
        return log_weights

    def draw(self, poses: Singles, channel: Integers, fading: Singles, rng: Generator) -> Singles:
        sectors, ends = self.tables.patterns.shape[-1], self.end_of[channel]
        snr = np.empty((len(channel), sectors), dtype=np.float32)
        for end in np.unique(ends).tolist():
            rows = np.flatnonzero(ends == end)
            snr[rows] = _draw(
                self.tables,
                self.noise,
                end,
                poses.take(rows, axis=1),
                fading.take(rows, axis=1),
                rng,
            )
        return snr


@inlined
def _load(snr: Singles, lanes: slice, levels: Singles, states: Singles) -> int:
    """Put one sweep into some lanes. Gives the number of sectors up to the last heard one."""
    known = 0
    for s in range(len(snr) - 1, -1, -1):
        heard = not np.isnan(snr[s])
        known = max(known, (s + 1) * heard)
        levels[s, lanes] = min(max(snr[s], -LOUDEST), LOUDEST) / DECIBEL if heard else 0
        states[s, lanes] = HEARD if heard else MISSED if known else UNKNOWN
    return known


@inlined
def _room(tables: Tables) -> tuple[Traced, Explained, Singles, Singles]:
    traced = room_for(tables)
    parts, sectors, _ = traced.power.shape
    levels, states = np.zeros((sectors, LANES), np.float32), np.zeros((sectors, LANES), np.float32)
    return traced, room_to_explain(parts + 1, sectors), levels, states


@compiled
def _fit(
    tables: Tables, noise: Noise, end: int, poses: Singles, snr: Singles, fading: Singles
) -> Fit:
    traced, found, levels, states = _room(tables)
    known, count, best = _load(snr, slice(0, LANES), levels, states), poses.shape[1], -np.inf
    score, misfit, reliability, surprise = np.empty((4, count), np.float32)
    fit = Fit(score, misfit, reliability, surprise, np.empty_like(fading), np.zeros_like(snr))
    for first in range(0, count, LANES):
        lanes = min(LANES, count - first)
        for part in range(len(traced.power)):
            for lane in range(lanes):
                found.expected[part, lane] = fading[min(part, 1), first + lane]
        trace(tables, end, poses, first, known, traced)
        explain(traced, levels[:known], states, noise, found)
        _report(traced, found, known, first, lanes, fit)
        top = found.score[:lanes].argmax()
        if found.score[top] > best:
            best = found.score[top]
            # The slope counts missed sectors too, and a residual is about its variance times it.
            for s in range(len(snr)):
                residual = found.slope[s, top] * found.variance[s, top] * found.size[top]
                fit.excess[s] = DECIBEL * (residual + surprise[first + top])
    return fit


@inlined
def _report(
    traced: Traced, found: Explained, sectors: int, first: int, lanes: int, fit: Fit
) -> None:
    """Fill in one block of `fit`. Every fourth sector is enough for the rays' shares."""
    parts, looked_at = len(traced.power), range(0, sectors, 4)
    rest, unfaded, stepped, share = np.zeros((4, LANES), np.float32)
    for part in range(1, parts):
        share[:] = 0
        for s in looked_at:
            for lane in range(LANES):
                share[lane] += found.shares[part, s, lane] / np.float32(len(looked_at))
        # The shares are from before the last step, which is taken as linear.
        for lane in range(LANES):
            rest[lane] += share[lane]
            unfaded[lane] += share[lane] * exp(found.step[part, lane] - found.gains[part, lane])
            stepped[lane] += share[lane] * found.step[part, lane]
    for lane in range(lanes):
        row, indirect, common = first + lane, min(rest[lane], 1), found.gains[-1, lane]
        own = found.gains[0, lane] + common
        others = log(rest[lane] / unfaded[lane]) + stepped[lane] / rest[lane] + common
        fit.log_likelihood[row] = found.score[lane]
        # An unseen direction widens the noise, which must not pass for a good fit.
        fit.misfit[row] = found.size[lane] * (
            1 + UNSEEN_VARIANCE / USUAL_VARIANCE * traced.unseen[lane]
        )
        fit.fading[0, row], fit.fading[1, row] = own, others
        fit.surprise[row] = -log((1 - indirect) * exp(-own) + indirect * exp(-others) + 1e-9)
        doubt = INDIRECT_DOUBT * indirect + SURPRISE_DOUBT * min(fit.surprise[row] ** 2, 3)
        fit.reliability[row] = 1 / (
            1 + doubt + NOVELTY_DOUBT * (traced.novelty[lane] + 2 * traced.unseen[lane])
        )


@compiled
def _inspect(
    tables: Tables,
    noise: Noise,
    end: int,
    poses: Singles,
    snr: Singles,
    gradient: Tables,
    wanted: bool,
) -> Inspection:
    traced, found, levels, states = _room(tables)
    (count, sectors), rays = snr.shape, len(traced.rays)
    by_sector = np.empty((3, count, sectors), np.float32)
    by_ray = np.zeros((2, count, rays), np.float32)
    score, moves = np.empty(count, np.float32), np.zeros((count, 3), np.float32)
    pull, moved = np.empty_like(traced.power), np.zeros((3, LANES), np.float32)
    for first in range(0, count, LANES):
        lanes = min(LANES, count - first)
        for lane in range(LANES):
            _load(snr[min(first + lane, count - 1)], slice(lane, lane + 1), levels, states)
        trace(tables, end, poses, first, sectors, traced)
        explain(traced, levels, states, noise, found)
        if wanted:
            _find_pull(traced, found, lanes, pull)
            trace_back(tables, end, traced, pull, gradient, moved)
        for lane in range(lanes):
            row = first + lane
            score[row] = found.score[lane]
            for s in range(sectors):
                by_sector[0, row, s] = found.level[s, lane]
                by_sector[1, row, s] = found.slope[s, lane]
                by_sector[2, row, s] = found.weight[s, lane]
            for ray in range(rays):
                by_ray[0, row, ray] = found.shares[ray, :, lane].mean()
                by_ray[1, row, ray] = found.gains[ray, lane] + found.gains[-1, lane]
            for axis in range(3):
                moves[row, axis] = moved[axis, lane]
    return Inspection(score, by_sector[0], by_sector[1], by_sector[2], by_ray[0], by_ray[1], moves)


@inlined
def _find_pull(traced: Traced, found: Explained, lanes: int, pull: Singles) -> None:
    """The score's gradient by each part's power, in the lanes that are used."""
    for part in range(len(pull)):
        for s in range(pull.shape[1]):
            for lane in range(LANES):
                own = (
                    found.slope[s, lane] * found.shares[part, s, lane] / traced.power[part, s, lane]
                )
                pull[part, s, lane] = own if lane < lanes else 0


@compiled
def _draw(
    tables: Tables, noise: Noise, end: int, poses: Singles, fading: Singles, rng: Generator
) -> Singles:
    traced, count = room_for(tables), poses.shape[1]
    parts, sectors, _ = traced.power.shape
    snr, gains = np.empty((count, sectors), np.float32), np.empty((parts, LANES), np.float32)
    total, squares, size = np.ones((3, LANES), np.float32)
    levels = np.empty((sectors, LANES), np.float32)
    normals = rng.standard_normal(POOL + LANES).astype(np.float32)
    uniforms = rng.random(POOL + LANES).astype(np.float32)
    for first in range(0, count, LANES):
        lanes = min(LANES, count - first)
        trace(tables, end, poses, first, sectors, traced)
        for part in range(parts):
            variance = noise.reflected_gain if part else noise.direct_gain
            variance = noise.diffuse_gain if part == parts - 1 else variance
            own = normals[rng.integers(0, POOL) :]
            for lane in range(LANES):
                shared = fading[min(part, 1), min(first + lane, count - 1)]
                spread = np.sqrt(variance * (ONE + noise.novelty * traced.novelty[lane]))
                gains[part, lane] = exp(shared + spread * own[lane])
        for lane in range(lanes):
            size[lane] = SIZE_FREEDOM / rng.chisquare(SIZE_FREEDOM)
        for s in range(sectors):
            total[:] = squares[:] = 0
            for part in range(parts):
                for lane in range(LANES):
                    power = gains[part, lane] * traced.power[part, s, lane]
                    total[lane], squares[lane] = total[lane] + power, squares[lane] + power * power
            own, luck = normals[rng.integers(0, POOL) :], uniforms[rng.integers(0, POOL) :]
            for lane in range(LANES):
                diffuse = gains[-1, lane] * traced.power[-1, s, lane] / total[lane]
                mixed = max(ONE - squares[lane] / total[lane] ** 2, ZERO)
                variance = noise.sector + noise.interference * mixed + noise.scatter * diffuse
                variance += UNSEEN_VARIANCE * traced.unseen[lane]
                level = log(total[lane]) + np.sqrt(variance * size[lane]) * own[lane]
                heard = luck[lane] < (ONE - noise.loss) * hearing(level, ZERO, noise)[0]
                levels[s, lane] = DECIBEL * level if heard else np.float32(np.nan)
        for lane in range(lanes):
            sent = rng.integers(1, sectors + 1) if rng.random() < CUT_SHORT_SHARE else sectors
            for s in range(sectors):
                snr[first + lane, s] = levels[s, lane] if s < sent else np.nan
    return snr
