"""The default model's input: sweeps sorted into equal bins of time. Time is counted in bins."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamtrack_collector.records import Floats, Integers, Singles
from beamtrack_inference.core.observations import Observations

LIVE_BINS = 30
SMOOTH_BINS = 40
HORIZON = 8
"""How far a forecast reaches past the newest sweep."""
FORECAST_TIMES = np.arange(2 * HORIZON + 1) / 2

Feed = dict[str, NDArray[Any]]


def binned(
    snr: Singles, channel: Integers, window: Integers, age: Floats, shape: tuple[int, int]
) -> Feed:
    """Inputs for (bins, windows), from each sweep's window and its age at that window's end."""
    bins, windows = shape
    whole = np.minimum(age.astype(np.int64), bins - 1)
    slot = (bins - 1 - whole) * windows + window
    return {
        "snr": snr,
        "channel": channel,
        "age": (age - whole).astype(np.float32),
        "slot": slot,
        "count": np.bincount(slot, minlength=bins * windows).astype(np.float32).reshape(shape),
    }


def bin_windows(
    windows: Sequence[Observations], ends: Sequence[float], step: float, bins: int
) -> Feed:
    """Inputs for windows of `bins` bins of `step` seconds each."""
    ages = [(end - sweeps.time) / step for sweeps, end in zip(windows, ends, strict=True)]
    return binned(
        np.concatenate([sweeps.snr for sweeps in windows]),
        np.concatenate([sweeps.channel for sweeps in windows]),
        np.arange(len(windows)).repeat([len(sweeps) for sweeps in windows]),
        np.concatenate(ages),
        (bins, len(windows)),
    )
