"""The coarse search for a clock offset, over every offset at which poses and sweeps overlap.

At the right offset, sweeps that look alike were heard at poses that are alike. A pair counts only
by how much more alike its poses are than those of any two moments as far apart. So a route that
repeats exactly, on which each lap fits as well as the next, scores nothing anywhere.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from beamtrack_collector.records import Floats, Integers, Poses, Singles, runs

Points = NDArray[np.complex64]

NEAR = 0.15
"""Two places are alike within this share of the route's radius."""
TURN_WEIGHT = 2.0
"""So are two headings within 40 degrees."""
MIN_RADIUS = 0.05
MIN_PAIRS = 60
PAIRS_ON_ROUTE = 1500
WORK = 40_000_000
"""Pairs times offsets. The step between offsets grows, within STEPS, to stay below it."""
STEPS = (0.1, 1.0)
RIVALS = 12
GROUPS = 20
"""Sweeps close in time err together, so errors are judged between this many stretches of time."""


@dataclass(frozen=True)
class Peak:
    """The offset that scores best, and how the others compare."""

    offset: float
    half_width: float
    score: float
    """The mean gain in likeness of a pair, from 0 to 1."""
    rival_share: float
    """The score of the next peak, as a share of this one's."""
    rival_lead: float
    """The least lead over any other peak, in standard errors."""
    given_share: float
    given_lead: float
    """The same two for the offset that was given."""


def search(pairs: Floats, poses: Poses, given: float) -> Peak | None:
    """Offsets are pose time minus sweep time. None if too little moves or is revisited."""
    poses = poses[max(runs(poses.time, 6 * 3600), key=lambda run: run.stop - run.start)]
    pairs = pairs[pairs[:, 1] - pairs[:, 0] < np.ptp(poses.time) - STEPS[1]]
    radius = float(np.sqrt(poses.xy.var(axis=0).sum()))
    if len(pairs) < MIN_PAIRS or radius < MIN_RADIUS:
        return None
    route = Poses(poses.time, (poses.xy - poses.xy.mean(axis=0)) / (NEAR * radius), poses.yaw)
    offsets, scores, usual = _scores(route, pairs)
    peaks = _peaks(scores)
    candidates = [*(offsets[top] for top, _ in peaks), given]
    gains = np.array(
        [
            _likeness(_points(route, pairs[:, 0] + offset), _points(route, pairs[:, 1] + offset))
            for offset in candidates
        ]
    )
    gains -= usual
    on_route = ~np.isnan(gains[0])
    if len(peaks) < 2 or on_route.sum() < MIN_PAIRS:
        return None
    sums = np.nansum(gains, axis=1)
    if (best := sums[0]) <= 0:
        return None
    leads = np.array([_lead(pairs[:, 0], gains[0], other) for other in gains[1:]])
    shares = sums[1:] / best
    half_width = peaks[0][1] * (offsets[1] - offsets[0]) / 2
    return Peak(
        candidates[0],
        half_width,
        best / on_route.sum(),
        shares[:-1].max(),
        leads[:-1].min(),
        shares[-1],
        leads[-1],
    )


def time_groups(times: Floats) -> Integers:
    """The group of each time, where each group holds as many as the next."""
    return np.searchsorted(np.quantile(times, np.arange(1, GROUPS) / GROUPS), times)


def _lead(times: Floats, best: Floats, other: Floats) -> float:
    """In standard errors, over the pairs that fall on the route at either offset."""
    used = ~(np.isnan(best) & np.isnan(other))
    ahead = (np.nan_to_num(best) - np.nan_to_num(other))[used]
    sums = np.bincount(time_groups(times[used]), ahead, GROUPS)
    return float(sums.mean() / (sums.std(ddof=1) + 1e-9) * np.sqrt(GROUPS))


def _points(route: Poses, times: Floats) -> Points:
    """(2, n) places, NaN if unknown, and weighted unit headings, 0 if unknown."""
    poses = route.at(times)
    heading = np.nan_to_num(np.cos(poses.yaw) + 1j * np.sin(poses.yaw)) * np.sqrt(TURN_WEIGHT)
    return np.array([poses.xy[:, 0] + 1j * poses.xy[:, 1], heading], dtype=np.complex64)


def _likeness(first: Points, second: Points) -> Singles:
    squares = np.square(np.abs(first - second))
    likeness: Singles = 1 / (1 + squares[0] + squares[1])
    return likeness


def _scores(route: Poses, pairs: Floats) -> tuple[Floats, Singles, Floats]:
    """Offsets, their scores, and each pair's usual likeness (NaN for a pair that is left out)."""
    duration = np.ptp(route.time)
    heard = sum(np.ptp(pairs[run]) for run in runs(pairs[:, 0], duration))
    count = min(len(pairs), int(PAIRS_ON_ROUTE * max(heard / duration, 1)))
    step = float(np.clip(duration * count / WORK, *STEPS))
    points = _points(route, np.arange(route.time[0], route.time[-1], step))
    length = points.shape[1]

    # Where each pair's scores begin on the axis of offsets, from which long silences are cut out.
    steps = np.rint((pairs[-1, 0] - pairs[:, 0]) / step)
    begins = np.append(np.cumsum(np.minimum(-np.diff(steps), length)[::-1])[::-1], 0).astype(int)
    scores = np.zeros(begins[0] + length, np.float32)
    offsets = np.zeros(len(scores))
    for run in runs(-steps, length - 1):
        low, high = begins[run.stop - 1], begins[run.start] + length
        offsets[low:high] = route.time[0] - pairs[run.stop - 1, 0] + step * np.arange(high - low)

    lags = np.rint((pairs[:, 1] - pairs[:, 0]) / step).astype(np.int64)
    usual = np.full(len(pairs), np.nan)
    chosen = np.random.default_rng(0).permutation(len(pairs))[:count]
    chosen = chosen[np.argsort(lags[chosen])]
    for run in runs(lags[chosen].astype(np.float64), 0.5):
        lag = lags[chosen[run.start]]
        likeness = _likeness(points[:, lag:], points[:, :-lag])
        if (known := ~np.isnan(likeness)).any():
            usual[chosen[run]] = mean = likeness.mean(where=known)
            gain = np.where(known, likeness - mean, 0)
            for begin in begins[chosen[run]]:
                scores[begin : begin + len(gain)] += gain
    return offsets, scores, usual


def _peaks(scores: Singles) -> list[tuple[int, int]]:
    """The places of the highest peaks, each with its width at half its height."""
    rest, peaks = scores.copy(), []
    falls = np.append(np.flatnonzero(np.diff(scores) >= 0), len(scores) - 1)
    rises = np.append(0, np.flatnonzero(np.diff(scores) <= 0) + 1)
    for _ in range(RIVALS + 1):
        if rest[top := int(rest.argmax())] == -np.inf:
            break
        low = np.concatenate([[0], np.flatnonzero(rest < rest[top] / 2), [len(scores) - 1]])
        side = max(int(np.searchsorted(low, top)), 1)
        peaks.append((top, int(low[side] - low[side - 1])))
        # A peak's own slopes are no rivals: clear it down to the valley on each side.
        first = rises[np.searchsorted(rises, low[side - 1], "right") - 1]
        rest[first : falls[np.searchsorted(falls, low[side])] + 1] = -np.inf
    return peaks
