"""The default model's input: sweeps sorted into equal bins of time. Time is counted in bins."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamtrack_collector.records import Floats, Integers, Poses, Singles
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.core.odometry import legs_between

LIVE_BINS = 30
SMOOTH_BINS = 40
HORIZON = 8
"""How far a forecast reaches past the newest sweep."""
FORECAST_TIMES = np.arange(2 * HORIZON + 1) / 2

Feed = dict[str, NDArray[Any]]


FORWARD, SIDEWAYS, TURN, KNOWN = range(4)
"""The control of a bin: its move by odometry, in the robot's frame at its start, and 1 if known."""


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


def moves_along(path: Floats) -> Singles:
    """(bins, windows, 4) The controls, from (bins + 1, windows, 3) poses at the bins' edges.

    Those are in any frame, with a heading that is not wrapped, and NaN where they are not known.
    """
    change = path[1:] - path[:-1]
    moved = (change[..., 0] + 1j * change[..., 1]) * np.exp(-1j * np.nan_to_num(path[:-1, :, 2]))
    control = np.stack([moved.real, moved.imag, change[..., 2], np.ones(moved.shape)], axis=-1)
    control[np.isnan(control).any(axis=-1)] = 0
    return control.astype(np.float32)


def controls(feed: Feed, path: Floats, at_sweeps: Floats) -> Feed:
    """The inputs from odometry: from its poses at the bins' edges and its heading at each sweep."""
    before, after = (yaw.ravel()[feed["slot"]] for yaw in (path[:-1, :, 2], path[1:, :, 2]))
    # How far the heading at a sweep is from what a steady turn through its bin would give.
    lead = np.nan_to_num(at_sweeps - after + feed["age"] * (after - before))
    return {"control": moves_along(path), "lead": lead.astype(np.float32)}


def driven(
    odometry: Poses, edges: Floats, sweeps: Floats, top_speed: float
) -> tuple[Floats, Floats]:
    """What `controls` takes, for one window."""
    path, headings = np.full((len(edges), 3), np.nan), np.full(len(sweeps), np.nan)
    if len(odometry) > 1:
        times = np.concatenate([edges, sweeps])
        order = times.argsort(kind="stable")
        legs = legs_between(odometry, times[order], np.inf, top_speed)
        known = ~np.isnan(legs[:, TURN])
        yaw = np.append(0, np.where(known, legs[:, TURN], 0).cumsum())
        moved = np.where(
            known, (legs[:, FORWARD] + 1j * legs[:, SIDEWAYS]) * np.exp(1j * yaw[:-1]), 0
        )
        place = np.append(0, moved.cumsum())
        poses = np.empty((len(times), 3))
        poses[order] = np.column_stack([place.real, place.imag, yaw])
        poses[order[np.append(~known, False)]] = np.nan
        poses[order[np.append(False, ~known)]] = np.nan
        path, headings = poses[: len(edges)], poses[len(edges) :, 2]
    return path, headings
