"""Refines a clock offset: the best is that at which a smooth map of the pose predicts the sweeps.

This uses every sweep, not only revisits, and on laps of one route it is several times as exact.
"""

from dataclasses import dataclass

import numpy as np

from beamtrack_collector.alignment.features import MANY_SECTORS, Landmarks
from beamtrack_collector.alignment.search import TIME_GROUPS, time_groups
from beamtrack_collector.records import POSE_RATE, Floats, Integers, Poses, Sweeps

MAX_SWEEPS = 4000
MIN_SWEEPS = 50
MAX_LANDMARKS = 80
SWEEPS_PER_LANDMARK = 15
PLACE_SCALE = 0.3
"""Finer than the usual, since the offset is nearly right already."""
MIN_REACH, MAX_REACH = 0.3, 4.0
"""Seconds that are searched on each side of the coarse offset."""
STEPS_PER_REACH = 5
RIDGE = 0.2
STUDENT_95 = 2.1
"""The two-sided 95% quantile of Student's t, for the mean of TIME_GROUPS values."""
IMPUTATION_ROUNDS = 3
"""Each round of a fit fills the missed sectors with what the round before expected there."""


@dataclass(frozen=True)
class Fit:
    offset: float
    error: float
    """The truth is within this many seconds, 19 times in 20."""
    resolution: float
    """The shift in seconds that changes what a sweep should hold by as much as its noise does."""


def refine(sweeps: Sweeps, route: Poses, around: float, reach: float) -> Fit | None:
    """The best offset within `reach` of `around`, if the fit has a clear optimum there."""
    reach = float(np.clip(reach, MIN_REACH, MAX_REACH))
    step = reach / STEPS_PER_REACH
    offsets = around + step * np.arange(-STEPS_PER_REACH, STEPS_PER_REACH + 1)
    sweeps = sweeps[_labelled_throughout(route, sweeps.time + around, reach + step)][:MAX_SWEEPS]
    maps = [_SnrMap(link, route, around) for link in sweeps.by_link() if len(link) >= MIN_SWEEPS]
    if not maps:
        return None
    times = np.concatenate([each.time for each in maps])
    groups = time_groups(times)

    def costs(offsets: Floats) -> Floats:
        """(offsets, groups)"""
        misfits = (np.concatenate([each.misfit(offset) for each in maps]) for offset in offsets)
        return np.array([np.bincount(groups, misfit, TIME_GROUPS) for misfit in misfits])

    if (lowest := int(costs(offsets).sum(axis=1).argmin())) in (0, len(offsets) - 1):
        return None
    offset, error = float(offsets[lowest]), np.inf
    # Fit a parabola to the cost of each group: their sum gives the optimum, and their scatter its
    # error. The cost is parabolic only near the optimum, so fit again over a narrower width.
    for width in (step, step / 3):
        shifts = width * np.linspace(-1, 1, 5)
        curvatures, slopes, _ = np.polyfit(shifts, costs(offset + shifts), 2)
        if curvatures.sum() <= 0 or abs(shift := -slopes.sum() / (2 * curvatures.sum())) > width:
            break
        scatter = (
            np.std(slopes + 2 * curvatures * shift, ddof=1)
            * np.sqrt(TIME_GROUPS)
            / (2 * curvatures.sum())
        )
        offset, error = float(offset + shift), float(STUDENT_95 * scatter)
    change = np.concatenate([each.change(offset, step) for each in maps])
    return Fit(offset, error, float(step / np.sqrt(change.mean() + 1e-12)))


def _labelled_throughout(route: Poses, times: Floats, reach: float) -> Integers:
    """The indices of the times that have poses for `reach` seconds on both sides."""
    margin = 1 / POSE_RATE
    first = np.searchsorted(route.time, times - reach - margin)
    last = np.searchsorted(route.time, times + reach + margin)
    return np.flatnonzero(last - first >= int(2 * (reach + margin) * POSE_RATE - 1e-6))


class _SnrMap:
    """One link's SNRs as a kernel regression on the pose, fitted anew at each offset."""

    def __init__(self, sweeps: Sweeps, route: Poses, around: float) -> None:
        self.time, self._route = sweeps.time, route
        snr = sweeps.snr[:, ~np.isnan(sweeps.snr).all(axis=0)]
        self._heard = (~np.isnan(snr)).astype(np.float32)
        self._count = np.maximum(self._heard.sum(axis=1), 1)
        self._snr = np.nan_to_num(snr - np.nanmean(snr, axis=0))
        self._variance_floor = 0.01 * float(np.square(self._snr).sum() / self._count.sum()) + 1e-9
        count = min(MAX_LANDMARKS, len(sweeps) // SWEEPS_PER_LANDMARK)
        self._landmarks = Landmarks(self._poses(around), count, sweeps.sender[0], PLACE_SCALE)

    def misfit(self, offset: float) -> Floats:
        """Each sweep's log mean square residual. The logarithm tames a few blocked sweeps."""
        _, residual = self._fit(self._basis(offset))
        return np.asarray(
            np.log(np.square(residual).sum(axis=1) / self._count + self._variance_floor)
        )

    def change(self, offset: float, shift: float) -> Floats:
        """What a shift does to each sweep's expected SNRs: squared, summed, in units of noise."""
        basis = self._basis(offset)
        weights, residual = self._fit(basis)
        moved = (self._basis(offset + shift) - basis) @ weights * self._heard
        noise = np.square(residual).sum() / self._count.sum() + self._variance_floor
        return np.asarray(np.square(moved).sum(axis=1) / noise)

    def _poses(self, offset: float) -> Poses:
        return self._route.at(self.time + offset, max_gap=np.inf)

    def _basis(self, offset: float) -> Floats:
        return self._landmarks.nearness(self._poses(offset))

    def _fit(self, basis: Floats) -> tuple[Floats, Floats]:
        inverse = np.linalg.inv(basis.T @ basis + RIDGE * np.eye(basis.shape[1]))
        target = self._snr
        for _ in range(IMPUTATION_ROUNDS):
            weights = inverse @ (basis.T @ target)
            expected = basis @ weights
            residual = (self._snr - expected) * self._heard
            if residual.shape[1] > MANY_SECTORS:
                residual -= (residual.sum(axis=1) / self._count)[:, None] * self._heard
            target = expected + residual
        return weights, residual
