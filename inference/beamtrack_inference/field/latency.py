"""How long before its time stamp a sweep was measured. Many radios report a running mean."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from beamtrack_collector.records import Floats
from beamtrack_inference.core.dataset import Dataset, Segment
from beamtrack_inference.field.map_fitting import APART_SECONDS
from beamtrack_inference.field.samples import Samples

LATENCIES = np.arange(0, 2.6, 0.25)
SWEEPS = 2000
MARGIN = 0.99
"""A latency must bring the squared error down to this share of that at either end."""


def find_latency(segments: Sequence[Segment], origin: Floats, *, heading: bool) -> float:
    """The one at which the sweeps of other passes through a place best predict a sweep."""
    # In short passes, a long latency would leave too few sweeps to judge by.
    latencies = LATENCIES[np.median([s.end - s.start for s in segments]) / 10 >= LATENCIES]
    # The same sweeps for every latency: those of one channel that have a pose at all of them.
    channel = np.bincount(np.concatenate([s.sweeps.channel for s in segments])).argmax()
    kept = []
    for segment in segments:
        sweeps = segment.sweeps[segment.sweeps.channel == channel]
        known = [
            np.isfinite(segment.poses.at(sweeps.time - each).rows()[:, 2 + heading])
            for each in latencies
        ]
        if len(sweeps := sweeps[np.all(known, axis=0)]):
            kept.append(replace(segment, sweeps=sweeps))
    if not kept:
        return 0.0
    errors = [
        _error(Samples.of(_earlier(kept, latency), origin, heading=heading).thinned(SWEEPS))
        for latency in latencies
    ]
    best = int(np.argmin(errors))
    # On a repeated route, any latency merely moves the map along: a real one shows as a dip.
    return float(latencies[best]) if errors[best] < MARGIN * min(errors[0], errors[-1]) else 0.0


def backdated(dataset: Dataset, latency: float) -> Dataset:
    return dataset.mapped(lambda segment: _earlier([segment], latency)[0])


def _earlier(segments: Sequence[Segment], seconds: float) -> list[Segment]:
    return [replace(s, sweeps=replace(s.sweeps, time=s.sweeps.time - seconds)) for s in segments]


def _error(samples: Samples) -> float:
    xy, time, snr = map(torch.from_numpy, (samples.pose[:, :2], samples.time, samples.snr))
    heard, snr = snr.isfinite().float(), (snr - snr.nanmean(0)).nan_to_num()
    squares = torch.cdist(xy, xy).square()
    width = float(squares.max()) / 400 + 1e-6
    yaw = torch.from_numpy(samples.pose[:, 2])
    turned = (1 - torch.cos(yaw[:, None] - yaw)).nan_to_num()
    weights = (1 + squares / width + turned / 2) ** -3 * (
        (time[:, None] - time).abs() > APART_SECONDS
    )
    predicted = weights @ snr / (weights @ heard + 0.01)
    return float(((predicted - snr).square() * heard).sum())
