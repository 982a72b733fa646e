"""What the service keeps of one station: its sweeps, fixes and poses, each for a bounded time."""

import time
from bisect import bisect_right
from dataclasses import dataclass, field
from math import inf
from operator import attrgetter

import numpy as np

from beamtrack_collector.records import BREAK_SECONDS, Poses
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.core.odometry import NO_ODOMETRY
from beamtrack_inference.running.fixes import Fix, Memory

PAST_SECONDS = 60.0
MAX_FIXES = 6_000
"""Of one station: the whole past horizon at 100 arrivals a second."""
ODOMETRY_STEP = 0.015
"""Poses closer in time than this are left out: the speed between them would be mostly noise."""
_ARRIVAL = attrgetter("arrival")


@dataclass(slots=True)
class History:
    """One station's recent past. Readers take no lock: each field is replaced, or appended to."""

    heard: float
    """By the monotonic clock."""
    sweeps: Observations | None = None
    pending: list[float] = field(default_factory=list)
    """Arrivals that have no fix yet."""
    fixes: list[Fix] = field(default_factory=list)
    odometry: Poses = NO_ODOMETRY
    reference: Poses = NO_ODOMETRY
    memory: Memory = field(default_factory=Memory)
    reset_at: float = -inf
    cursors: dict[str, int] = field(default_factory=dict)
    """For each publisher's run, the number of the last window merged."""

    def merge(self, new: Observations) -> None:
        """Add those of one or more sweeps that are not held yet."""
        held = self.sweeps
        if new.time[0] <= self.reset_at:
            new = new[new.time > self.reset_at]
        in_order = held is None or not len(new) or new.time[0] > held.time[-1]
        if held is not None and not in_order:
            new = _without(new.between(held.time[-1] - BREAK_SECONDS, inf), held)
        if len(new):
            merged = new if held is None else Observations.concatenate([held, new])
            self.sweeps = merged if in_order else merged[np.lexsort((merged.channel, merged.time))]
            self.pending += new.arrival.tolist()
            self.heard = time.monotonic()

    def append(self, fix: Fix) -> None:
        fixes = self.fixes
        fixes.append(fix)
        # Not the one before, which a reader may just have taken for the latest.
        if len(fixes) > 2:
            fixes[-3] = fixes[-3].until(fixes[-2].arrival)
        unread = max(
            bisect_right(fixes, fix.arrival - PAST_SECONDS, key=_ARRIVAL) - 1,
            len(fixes) - MAX_FIXES,
        )
        if unread > 32:
            self.fixes = fixes[unread:]


def fix_at(fixes: list[Fix], at: float) -> Fix:
    return fixes[max(bisect_right(fixes, at, key=_ARRIVAL) - 1, 0)]


def _without(new: Observations, held: Observations) -> Observations:
    """The sweeps of `new` that `held` lacks. A repeat has the same time, channel and SNRs."""
    if not len(new):
        return new

    def keys(sweeps: Observations) -> list[tuple[float, int, bytes]]:
        snr = map(np.ndarray.tobytes, sweeps.snr)
        return list(zip(sweeps.time.tolist(), sweeps.channel.tolist(), snr, strict=True))

    known = set(keys(held.between(new.time[0], new.time[-1])))
    return new[np.array([key not in known for key in keys(new)])]


def extended(held: Poses, new: Poses) -> Poses:
    """Append the newer poses, keeping what the past horizon and its windows can need."""
    last, rows = held.time.item(-1) if len(held) else -inf, []
    for row in new.rows().tolist():
        if row[0] - last >= ODOMETRY_STEP:
            last = row[0]
            rows.append(row)
    if not rows:
        return held
    kept = held.between(rows[-1][0] - PAST_SECONDS - BREAK_SECONDS, inf)
    return Poses.from_rows(np.concatenate([kept.rows(), rows]), new.frame)
