"""Find a router: the place from which the bearing best explains the shape of its sweeps."""

from dataclasses import dataclass
from math import tau
from typing import Self

import numpy as np

from beamtrack_collector.records import Floats, Singles
from beamtrack_inference.core.compiled import compiled
from beamtrack_inference.field.interface import YAW
from beamtrack_inference.field.samples import Samples

PARTS = 3
MIN_SWEEPS, MAX_SWEEPS = 30 * PARTS, 3000
STRONGEST_SHARE = 0.85
"""The sweeps that are most likely to have come by the direct ray."""
RESOLUTION = 0.03
"""Metres: the close search tells no smaller errors."""
STAGES = ((17, 36), (9, 72), (7, 90), (7, 120), (7, 120))
CLOSE_STAGES, CLOSE_METRES = ((9, 72), (7, 120)), 1.0
"""Candidates along each axis and bins of bearing, from coarse to fine."""


@dataclass(frozen=True)
class Survey:
    """One end's strongest sweeps, with a heading of zero where the router sent them."""

    pose: Singles
    snr: Singles

    @classmethod
    def of(cls, samples: Samples, *, router_sends: bool) -> Self:
        top = np.nanmax(samples.snr, axis=1)
        strong = samples[top >= np.quantile(top, 1 - STRONGEST_SHARE)].thinned(MAX_SWEEPS)
        pose = strong.pose * np.array([1, 1, not router_sends], dtype=np.float32)
        return cls(pose, strong.snr - np.nanmean(strong.snr, axis=1, keepdims=True))

    def search(self, bounds: Singles) -> Floats:
        """The router's place, in or around the area between two corners."""
        return self._narrowed(bounds.mean(axis=0), float(np.ptp(bounds, axis=0).max()), STAGES)

    def uncertainty(self, position: Floats) -> float:
        """The standard error of `position`, from how far separate stretches of time disagree."""
        parts = np.array_split(np.arange(len(self.pose)), PARTS)
        found = [
            Survey(self.pose[rows], self.snr[rows])._narrowed(position, CLOSE_METRES, CLOSE_STAGES)
            for rows in parts
        ]
        variance = np.sum((found - position) ** 2) / (PARTS * (PARTS - 1))
        return float(np.sqrt(variance + RESOLUTION**2))

    def _narrowed(self, best: Floats, reach: float, stages: tuple[tuple[int, int], ...]) -> Floats:
        for count, bins in stages:
            axis = np.linspace(-reach, reach, count)
            places = best + np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
            bins = max(min(bins, len(self.pose) // 4), 1)
            best = places[_deviations(places, self.pose, self.snr, bins).argmin()]
            reach *= 3.6 / (count - 1)
        return best


@compiled
def _deviations(places: Floats, pose: Singles, snr: Singles, bins: int) -> Floats:
    """For each place, how far the sweeps lie from the mean of the others of their bearing."""
    count, sectors = snr.shape
    deviations, bin_of = np.zeros(len(places)), np.empty(count, np.int64)
    for index in range(len(places)):
        x, y = places[index]
        totals, heard = np.zeros((bins, sectors), np.float32), np.zeros((bins, sectors), np.float32)
        for row in range(count):
            bearing = np.arctan2(y - pose[row, 1], x - pose[row, 0]) - pose[row, YAW]
            own = bin_of[row] = int(np.floor(bearing * bins / tau)) % bins
            for s in range(sectors):
                known = not np.isnan(snr[row, s])
                totals[own, s] += snr[row, s] if known else np.float32(0)
                heard[own, s] += np.float32(known)
        deviation = np.float32(0)
        for row in range(count):
            own = bin_of[row]
            for s in range(sectors):
                others = (totals[own, s] - snr[row, s]) / (heard[own, s] - np.float32(0.5))
                deviation += np.float32(0) if np.isnan(others) else abs(snr[row, s] - others)
        deviations[index] = deviation
    return deviations
