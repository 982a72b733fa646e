"""Find a mirror image of a router: the place from which one more ray best explains what is left."""

from dataclasses import dataclass
from math import pi, tau
from typing import Self

import numpy as np

from beamtrack_collector.records import Floats, Singles
from beamtrack_inference.core.compiled import atan2, compiled
from beamtrack_inference.field.rays import FACING_ROW, Rays
from beamtrack_inference.field.samples import Samples

MAX_SWEEPS = 1500
CANDIDATES = (70, 9, 9)
"""Along each axis, from coarse to fine."""
REACH = 2.0
"""In sizes of the area: the first image in the far wall lies at about 1.5."""
SOURCES_APART = 0.5
"""Beside a known source, a ray would only mend the errors of the reference."""


@dataclass(frozen=True, eq=False)
class Votes:
    """How much each of one end's sweeps would gain from a weak ray at each azimuth."""

    gain: Singles
    """(n, azimuths)"""
    antenna: Singles
    """(3, n) Its place, and how far the sender's pattern is turned."""
    known: Singles
    """(rays, 2) The router, and its images so far."""
    router_sends: bool

    @classmethod
    def of(cls, rays: Rays, end: int, samples: Samples) -> Self:
        samples, tables = samples.thinned(MAX_SWEEPS), rays.tables
        found = rays.inspect(end, samples.pose.T, samples.snr)
        pattern, weight = tables.patterns[tables.pattern_of[end], FACING_ROW], found.weight
        # A matched filter. A ray raises weak sectors most, and a common gain explains nothing.
        effect = np.exp((found.level.mean(axis=1, keepdims=True) - found.level).clip(-10, 10))
        total = weight.sum(axis=1, keepdims=True)
        slope = found.slope - weight * found.slope.sum(axis=1, keepdims=True) / total
        energy = (effect**2 * weight) @ (pattern**2).T - (
            (effect * weight) @ pattern.T
        ) ** 2 / total
        energy = energy.clip(min=0)
        match = (
            (effect * slope) @ pattern.T / np.sqrt(energy + 0.3 * energy.mean(1)[:, None] + 1e-6)
        )
        x, y, yaw = samples.pose.T
        place = x + 1j * y + complex(*tables.antenna) * np.exp(1j * yaw)
        sends = bool(tables.router_sends[end])
        antenna = np.array([place.real, place.imag, yaw * (not sends)], dtype=np.float32)
        # Or the few sweeps that fit worst would decide alone.
        gain = match / (1 + match.std(axis=1, keepdims=True))
        return cls(gain, antenna, tables.sources[end, :, :2], sends)

    def best_place(self, bounds: Singles) -> Floats:
        best, reach = bounds.mean(axis=0), REACH * float(np.ptp(bounds, axis=0).max())
        for count in CANDIDATES:
            axis = np.linspace(-1, 1, count)
            # Far away, a step turns the ray less.
            axis *= reach * (0.4 + 0.6 * axis**2 if count == CANDIDATES[0] else 1)
            places = best + np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
            # A router's sweep leaves for the wall that lies halfway to the image.
            normal = np.angle((places - self.known[0]) @ [1, 1j])
            turn = 2 * normal + pi if self.router_sends else np.zeros(len(places))
            score = self._count(places, -1 if self.router_sends else 1, turn)
            nearest = np.linalg.norm(places[:, None] - self.known, axis=2).min(axis=1)
            best = places[np.where(nearest < SOURCES_APART, -np.inf, score).argmax()]
            reach *= 2 / (count - 1)
        return np.asarray(best)

    def best_turn(self, place: Floats) -> tuple[float, float]:
        """What makes the bearing of an image an azimuth: each reflection reverses its sense."""
        if not self.router_sends:
            return 1.0, 0.0
        turns = np.linspace(0, tau, self.gain.shape[1], endpoint=False)
        places = np.tile(place, (len(turns), 1))
        scores = np.array([self._count(places, sense, turns) for sense in (1, -1)])
        reversed_, step = divmod(int(scores.argmax()), len(turns))
        return 1.0 - 2 * reversed_, float(turns[step])

    def _count(self, places: Floats, sense: int, turn: Floats) -> Singles:
        candidates = np.array([*places.T, turn], dtype=np.float32)
        return _count(self.gain, self.antenna, candidates, np.float32(sense))


@compiled
def _count(gain: Singles, antenna: Singles, candidates: Singles, sense: np.float32) -> Singles:
    count, azimuths = candidates.shape[1], np.float32(gain.shape[1])
    totals, steps = np.zeros(count, np.float32), np.empty(count, np.uint32)
    for row in range(len(gain)):
        x, y, spin = antenna[:, row]
        for c in range(count):
            bearing = atan2(candidates[1, c] - y, candidates[0, c] - x)
            turns = (sense * bearing + candidates[2, c] - spin) / np.float32(tau)
            steps[c] = np.int32((turns - np.floor(turns)) * azimuths * np.float32(0.99999))
        for c in range(count):
            totals[c] += gain[row, steps[c]]
    return totals
