"""Find a router: the place from which bearing less heading best explains its sweeps."""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi
from typing import Self

import numpy as np
import torch
from torch import Tensor

from beamtrack_collector.records import Floats
from beamtrack_inference.models.tracker.samples import Samples

PARTS = 3
PART_SWEEPS = 1500
MIN_SWEEPS = 30 * PARTS
STAGES = ((15, 36), (7, 72), (7, 120), (7, 180), (7, 180))
CLOSE_STAGES = ((9, 144), (9, 240), (7, 240))
"""Candidates along each axis and bins of bearing, from coarse to fine."""


@dataclass(frozen=True)
class Survey:
    position: Floats
    candidates: Floats
    """(PARTS, 2) The same according to separate stretches of time."""

    @classmethod
    def of(cls, samples: Samples) -> Self:
        parts = np.array_split(np.arange(len(samples)), PARTS)
        found = torch.stack([_search(samples[rows].thinned(PART_SWEEPS)) for rows in parts])
        deviation = _deviation(samples.thinned(PARTS * PART_SWEEPS))
        left = np.array([deviation(place, 72) for place in found])
        candidates = found[np.argsort(left)]
        best = _search(samples.thinned(PARTS * PART_SWEEPS), candidates[0])
        return cls(best.double().numpy(), candidates.double().numpy())

    def uncertainty(self, position: Floats) -> float:
        """The standard error of `position`, from how far the separate stretches disagree."""
        return float(np.sqrt(np.sum((self.candidates - position) ** 2) / (PARTS * (PARTS - 1))))


def _search(samples: Samples, near: Tensor | None = None) -> Tensor:
    deviation = _deviation(samples)
    xy = torch.from_numpy(samples.pose[:, :2])
    best, reach = (xy.amin(0) + xy.amax(0)) / 2, max(float((xy.amax(0) - xy.amin(0)).max()), 3.0)
    if near is not None:
        best, reach = near, reach / 10
    for count, bins in STAGES if near is None else CLOSE_STAGES:
        axis = torch.linspace(-reach, reach, count)
        places = best + torch.cartesian_prod(axis, axis)
        best = places[
            int(np.argmin([deviation(place, min(bins, len(xy) // 4)) for place in places]))
        ]
        reach *= 2.8 / (count - 1)
    return best


def _deviation(samples: Samples) -> Callable[[Tensor, int], float]:
    """The mean dB that a pattern over so many bins of bearing, and a gain per sweep, leave over."""
    x, y, yaw = torch.from_numpy(samples.pose).T
    snr = torch.from_numpy(samples.snr)
    heard = snr.isfinite().float()
    per_sweep = heard.sum(1, keepdim=True)

    def centred(values: Tensor) -> Tensor:
        values = values * heard
        return values.addcmul_(values.sum(1, keepdim=True) / per_sweep, heard, value=-1)

    start = centred(snr.nan_to_num())

    def deviation(place: Tensor, bins: int) -> float:
        bearing = torch.atan2(place[1] - y, place[0] - x) - yaw
        rows = (bearing * (bins / (2 * pi))).floor().long() % bins

        def totals(values: Tensor) -> Tensor:
            return torch.zeros(bins, snr.shape[1]).index_add_(0, rows, values)

        counts, left = totals(heard) + 0.5, start
        for _ in range(2):
            left = centred(left - (totals(left) / counts).index_select(0, rows))
        # Scaled up to what it would be if each sweep were left out of its own bin.
        return float((totals(left.abs()) * counts / (counts - 1).abs()).sum() / heard.sum())

    return deviation
