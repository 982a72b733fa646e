"""Follows a clock offset that drifts or steps during a drive.

Every stretch of sweeps is tried at every nearby offset. The best path through those gains pays
for each change of the offset, and is then cut into straight lines. A better clock gives a better
map, so this is repeated.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from beamtrack_collector.alignment.agreement import STEP, Agreement, lead
from beamtrack_collector.alignment.course import MIN_CHANGE, Course
from beamtrack_collector.records import Floats, Integers

REACH = 120.0
"""Seconds. After a larger step no offset fits, and those sweeps stay unlabelled."""
ROUNDS = 4
MIN_STRETCHES, MIN_LINE_STRETCHES = 10, 3
STEP_COST, MIN_COST = 1.5, 0.3
"""What a step of the clock must gain: so many times a good stretch's gain, and at least this."""
SECONDS_PER_STEP = 4.0
"""A smaller change costs in proportion."""
LOST_GAIN = -0.03
"""Stretches that keep losing more than this at every offset fit none."""
LINE_REACH, LINE_STEP = 1.5, 0.05
"""Seconds by which each end of a line is tried on either side of the path."""
SHIFTS = np.arange(-4.0, 4.5)
"""Seconds. A map absorbs most of an offset that all its labels share, so each needs a new map."""
RIVAL_SECONDS = 4.0
"""Offsets this far from a line are other answers, and not the same one less exactly."""
MIN_LEAD = 3.0
"""Standard errors by which a course must beat a steady clock."""
LOST = -1


@dataclass(frozen=True)
class Line:
    """Stretches over which the offset changes at one rate."""

    stretches: range
    offsets: Floats
    """For all stretches, also those beyond the line's own. NaN if no offset fits."""


def follow(agreement: Agreement, steady: float) -> Course | None:
    """The course of the offset, if it fits clearly better than the `steady` one."""
    if (count := len(agreement.spans)) < MIN_STRETCHES:
        return None
    tried = steady + np.arange(-REACH, REACH + STEP / 2, STEP)
    offsets, steady_gains = np.full(count, steady), agreement.gains(steady)
    for done in range(ROUNDS):
        if done == 1:
            offsets = offsets + max(SHIFTS, key=lambda by: agreement.gains(offsets + by).sum())
        surface = _Surface(agreement.surface(offsets, tried), tried, agreement.centres, offsets)
        lines = surface.lines()
        before, offsets = offsets, np.concatenate([line.offsets[line.stretches] for line in lines])
        settled = np.allclose(before, offsets, rtol=0, atol=LINE_STEP / 2, equal_nan=True)
        if settled or np.ptp(offsets) < MIN_CHANGE / 2:
            break
    known = offsets[~np.isnan(offsets)]
    if len(known) < count / 2 or (len(known) == count and np.ptp(known) < MIN_CHANGE):
        return None
    gains = agreement.gains(offsets)
    # Only the stretches that moved can show it, though a better map helps the others too.
    moved = ~(np.abs(offsets - np.median(known)) < MIN_CHANGE / 2)
    if (
        max(lead(gains, steady_gains), lead(gains[moved], steady_gains[moved])) < MIN_LEAD
        or lead(gains) < MIN_LEAD
    ):
        return None
    return _course(surface, lines, agreement.spans)


def _course(surface: "_Surface", lines: list[Line], spans: Floats) -> Course | None:
    firsts, lasts = [0], []
    for earlier, later in pairwise(lines):
        doubt = surface.doubt(earlier, later)
        lasts.append(doubt.start - 1)
        firsts.append(doubt.stop)
    times, offsets = [], []
    for line, first, last in zip(lines, firsts, [*lasts, len(spans) - 1], strict=True):
        if first <= last and not np.isnan(line.offsets[0]):
            times.append([spans[first, 0], spans[last, 1]])
            offsets.append(np.interp(times[-1], surface.centres, line.offsets))
    if not times:
        return None
    span = (float(spans[0, 0]), float(spans[-1, 1]))
    lost = float(np.ptp(span) - np.diff(times).sum())
    return Course(np.array(times), np.array(offsets), lost, span)


class _Surface:
    """(stretches, tried) gains, and the lines that lead through the highest."""

    def __init__(self, gains: Floats, tried: Floats, centres: Floats, offsets: Floats) -> None:
        self._gains, self._tried, self.centres = gains, tried, centres
        self._cost = max(STEP_COST * np.quantile(self._along(offsets), 0.75), MIN_COST)

    def lines(self) -> list[Line]:
        path = self._path()
        changes = np.flatnonzero(np.diff(path == LOST)) + 1
        lines = []
        for first, stop in pairwise([0, *changes, len(path)]):
            offsets = np.where(path == LOST, np.nan, self._tried[path])
            lines += self._lines(range(first, stop), offsets)
        return lines

    def doubt(self, earlier: Line, later: Line) -> range:
        """The stretches in which the clock may have changed from one line to the other."""
        border = later.stretches.start
        if abs(earlier.offsets[border] - later.offsets[border]) < MIN_CHANGE:
            return range(border, border)
        both = range(earlier.stretches.start, later.stretches.stop)
        ahead = (self._along(earlier.offsets) - self._along(later.offsets))[both]
        totals = np.append(0, np.cumsum(ahead))
        borders = both.start + np.flatnonzero(totals >= totals.max() - self._cost / 3)
        return range(min(borders[0], border) - 1, max(borders[-1], border) + 1)

    def _along(self, offsets: Floats, stretches: range | slice = slice(None)) -> Floats:
        """The gains at (..., stretches) offsets."""
        rows = np.arange(len(self._gains))[stretches]
        place = np.clip(
            (np.nan_to_num(offsets) - self._tried[0]) / STEP, 0, len(self._tried) - 1.001
        )
        below = place.astype(int)
        low, high = self._gains[rows, below], self._gains[rows, below + 1]
        return np.where(np.isnan(offsets), LOST_GAIN, low + (place - below) * (high - low))

    def _path(self) -> Integers:
        """Viterbi's algorithm: each stretch's index into `tried`, or LOST."""
        slope = self._cost / SECONDS_PER_STEP * (self._tried - self._tried[0])
        totals = [np.zeros(len(slope) + 1)]
        for gains in self._gains:
            last = totals[-1][:LOST]
            up = np.maximum.accumulate(last + slope) - slope
            down = np.maximum.accumulate((last - slope)[::-1])[::-1] + slope
            stayed = np.append(np.maximum(up, down), totals[-1][LOST])
            totals.append(
                np.maximum(stayed, totals[-1].max() - self._cost) + np.append(gains, LOST_GAIN)
            )
        path, costs = [], np.zeros(len(slope) + 1)
        for total in totals[:0:-1]:
            state = int((total - costs).argmax())
            path.append(LOST if state == len(slope) else state)
            costs = np.full(len(total), self._cost)
            if state < len(slope):
                costs[:LOST] = np.minimum(np.abs(slope - slope[state]), self._cost)
            costs[state] = 0
        return np.array(path[::-1])

    def _lines(self, stretches: range, path: Floats) -> list[Line]:
        """Cut at the path's large steps, and at any small one that fits better than a drift."""
        own = path[stretches]
        lost = [Line(stretches, np.full(len(path), np.nan))]
        if len(own) < MIN_LINE_STRETCHES or np.isnan(own[0]):
            return lost
        if (changes := np.abs(np.diff(own))).max() > LINE_REACH:
            middle = 1 + int(changes.argmax())
        else:
            line, gain = self._best_line(stretches, own)
            gains = self._gains[stretches]
            near = np.abs(self._tried - np.median(own)) < np.ptp(own) + RIVAL_SECONDS
            before = np.cumsum(gains[:, near], axis=0)
            stepped = before.max(axis=1) + (before[-1] - before).max(axis=1)
            middle = 1 + int(stepped[:-1].argmax())
            bent = self._along(own, stretches).sum() - gain > self._cost and changes.any()
            if not bent and stepped.max() - gain < self._cost / 2:
                # On laps of one route, another lap may fit nearly as well.
                rival = gains[:, ~near].sum(axis=0).max(initial=-np.inf)
                return [line] if gain - rival > self._cost / 3 else lost
        return [*self._lines(stretches[:middle], path), *self._lines(stretches[middle:], path)]

    def _best_line(self, stretches: range, path: Floats) -> tuple[Line, float]:
        centres = self.centres[stretches]
        share = (self.centres - centres[0]) / np.ptp(centres)
        rise, first = np.polyfit(share[stretches], path, 1)
        shifts = np.arange(-LINE_REACH, LINE_REACH + LINE_STEP / 2, LINE_STEP)
        level = np.median(path) + shifts
        starts, ends = (each.ravel() for each in np.meshgrid(first + shifts, first + rise + shifts))
        starts, ends = np.append(level, starts), np.append(level, ends)
        candidates = starts[:, None] + (ends - starts)[:, None] * share
        gains = self._along(candidates[:, stretches], stretches).sum(axis=1)
        # A clock is taken to keep its rate unless a drift fits better by more than chance.
        gains[len(level) :] -= self._cost / 4
        best = int(gains.argmax())
        return Line(stretches, candidates[best]), float(gains[best])
