"""The coarse search for a clock offset, over every offset at which poses and sweeps overlap.

At the right offset, sweeps that look alike were heard at poses that are alike. A pair counts only
by how much more alike its poses are than those of any two moments as far apart. So a route that
repeats exactly, on which each lap fits as well as the next, scores nothing anywhere.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from beamtrack_collector.alignment.features import MIN_RADIUS, radius_of
from beamtrack_collector.alignment.pairs import Pairs
from beamtrack_collector.records import Flags, Floats, Integers, Poses, Singles, runs

Points = NDArray[np.complex64]

PLACE_SCALE = 0.15
"""Two places are alike within this share of the route's radius."""
HEADING_WEIGHT = 2.0
"""With this weight, a turn of 40 degrees counts as much as a move of PLACE_SCALE."""
MIN_PAIRS = 60
PAIRS_ON_ROUTE = 1500
"""About this many pairs are scored at any one offset."""
MAX_COMPARISONS = 40_000_000
"""Pairs times offsets. The step between offsets grows to stay below it."""
MIN_STEP, MAX_STEP = 0.1, 1.0
MAX_PAUSE_SECONDS = 6 * 3600
"""Of poses with longer pauses than this, only the longest stretch is searched."""
MAX_BRIDGED_SECONDS = 10.0
"""The search labels nothing, so it may interpolate across short gaps."""
OTHER_PEAKS = 12
TIME_GROUPS = 20
"""Sweeps close in time err together, so errors are judged between this many stretches of time."""


@dataclass(frozen=True)
class Peak:
    """The offset that scores best, and how the others compare."""

    offset: float
    half_width: float
    score: float
    """The mean gain in similarity of a pair, from 0 to 1."""
    runner_up_share: float
    """The score of the next peak, as a share of this one's."""
    runner_up_lead: float
    """The least lead over any other peak, in standard errors."""
    given_share: float
    given_lead: float
    """The given offset's share of this peak's score, and this peak's lead over it."""


def search(pairs: Pairs, poses: Poses, given: float) -> Peak | None:
    """The best offset, as pose time minus sweep time. None if too little moves or is revisited."""
    poses = poses[max(runs(poses.time, MAX_PAUSE_SECONDS), key=lambda run: run.stop - run.start)]
    pairs = pairs[np.ptp(pairs.times, axis=1) < np.ptp(poses.time) - MAX_STEP]
    radius = radius_of(poses)
    if len(pairs) < MIN_PAIRS or radius < MIN_RADIUS:
        return None
    route = Poses(
        poses.time, (poses.xy - poses.xy.mean(axis=0)) / (PLACE_SCALE * radius), poses.yaw
    )
    offsets, scores, baseline = _scores(route, pairs)
    peaks = _peaks(scores)
    candidates = [*(offsets[top] for top, _ in peaks), given]
    earlier, later = pairs.times.T
    gains = np.array(
        [
            _similarity(
                _points(route, earlier + offset), _points(route, later + offset), pairs.with_heading
            )
            for offset in candidates
        ]
    )
    gains -= baseline
    on_route = ~np.isnan(gains[0])
    if len(peaks) < 2 or on_route.sum() < MIN_PAIRS:
        return None
    sums = np.nansum(gains, axis=1)
    if (best := sums[0]) <= 0:
        return None
    leads = np.array([_lead(earlier, gains[0], other) for other in gains[1:]])
    shares = sums[1:] / best
    _, width = peaks[0]
    return Peak(
        offset=candidates[0],
        half_width=width * (offsets[1] - offsets[0]) / 2,
        score=best / on_route.sum(),
        runner_up_share=shares[:-1].max(),
        runner_up_lead=leads[:-1].min(),
        given_share=shares[-1],
        given_lead=leads[-1],
    )


def time_groups(times: Floats) -> Integers:
    """The group of each time, where each group holds as many as the next."""
    return np.searchsorted(np.quantile(times, np.arange(1, TIME_GROUPS) / TIME_GROUPS), times)


def _lead(times: Floats, best: Floats, other: Floats) -> float:
    """How far `best` exceeds `other`, in standard errors, over the pairs that either one has."""
    used = ~(np.isnan(best) & np.isnan(other))
    ahead = (np.nan_to_num(best) - np.nan_to_num(other))[used]
    sums = np.bincount(time_groups(times[used]), ahead, TIME_GROUPS)
    return float(sums.mean() / (sums.std(ddof=1) + 1e-9) * np.sqrt(TIME_GROUPS))


def _points(route: Poses, times: Floats) -> Points:
    """(2, n) complex numbers: places (NaN if unknown), then weighted headings (0 if unknown)."""
    poses = route.at(times, MAX_BRIDGED_SECONDS)
    heading = np.nan_to_num(np.cos(poses.yaw) + 1j * np.sin(poses.yaw)) * np.sqrt(HEADING_WEIGHT)
    return np.array([poses.xy[:, 0] + 1j * poses.xy[:, 1], heading], dtype=np.complex64)


def _similarity(first: Points, second: Points, with_heading: Flags) -> Singles:
    place, heading = np.square(np.abs(first - second))
    similarity: Singles = 1 / (1 + place + heading * with_heading)
    return similarity


def _scores(route: Poses, pairs: Pairs) -> tuple[Floats, Singles, Floats]:
    """Offsets, their scores, and each pair's baseline (NaN for a pair that is left out).

    The baseline is the mean similarity of any two poses that are as far apart in time as the pair.
    """
    duration, (earlier, later) = np.ptp(route.time), pairs.times.T
    paired_seconds = sum(np.ptp(pairs.times[run]) for run in runs(earlier, duration))
    count = min(len(pairs), int(PAIRS_ON_ROUTE * max(paired_seconds / duration, 1)))
    step = float(np.clip(duration * count / MAX_COMPARISONS, MIN_STEP, MAX_STEP))
    points = _points(route, np.arange(route.time[0], route.time[-1], step))
    length = points.shape[1]

    # A pair adds to the scores of `length` neighbouring offsets, from its index in `begins` on.
    # Offsets that no pair reaches, as in a long silence, get no place in the arrays.
    steps = np.rint((earlier[-1] - earlier) / step)
    begins = np.append(np.cumsum(np.minimum(-np.diff(steps), length)[::-1])[::-1], 0).astype(int)
    scores = np.zeros(begins[0] + length, np.float32)
    offsets = np.zeros(len(scores))
    for run in runs(-steps, length - 1):
        low, high = begins[run.stop - 1], begins[run.start] + length
        offsets[low:high] = route.time[0] - earlier[run.stop - 1] + step * np.arange(high - low)

    # Pairs of one sender with the same lag share one curve of similarity along the route.
    lags = np.rint((later - earlier) / step).astype(np.int64)
    curves = 2.0 * lags + pairs.with_heading
    baseline = np.full(len(pairs), np.nan)
    chosen = np.random.default_rng(0).permutation(len(pairs))[:count]
    chosen = chosen[np.argsort(curves[chosen])]
    for run in runs(curves[chosen], 0.5):
        lag, with_heading = lags[chosen[run.start]], pairs.with_heading[chosen[run.start]]
        similarity = _similarity(points[:, lag:], points[:, :-lag], with_heading)
        if (known := ~np.isnan(similarity)).any():
            baseline[chosen[run]] = mean = similarity.mean(where=known)
            gain = np.where(known, similarity - mean, 0)
            for begin in begins[chosen[run]]:
                scores[begin : begin + len(gain)] += gain
    return offsets, scores, baseline


def _peaks(scores: Singles) -> list[tuple[int, int]]:
    """The indices of the highest peaks, each with its width at half its height."""
    rest, peaks = scores.copy(), []
    # The valleys, as the indices at which the scores stop falling and at which they start rising.
    fall_ends = np.append(np.flatnonzero(np.diff(scores) >= 0), len(scores) - 1)
    rise_starts = np.append(0, np.flatnonzero(np.diff(scores) <= 0) + 1)
    for _ in range(OTHER_PEAKS + 1):
        if rest[top := int(rest.argmax())] == -np.inf:
            break
        low = np.concatenate([[0], np.flatnonzero(rest < rest[top] / 2), [len(scores) - 1]])
        side = max(int(np.searchsorted(low, top)), 1)
        peaks.append((top, int(low[side] - low[side - 1])))
        # Clear the peak down to the valley on each side, or its slopes would count as peaks.
        first = rise_starts[np.searchsorted(rise_starts, low[side - 1], "right") - 1]
        rest[first : fall_ends[np.searchsorted(fall_ends, low[side])] + 1] = -np.inf
    return peaks
