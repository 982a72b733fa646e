"""The routers and the odometry that a model's referee finds at fault along a track."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

import numpy as np

from beamtrack_api.answers import RouterFault
from beamtrack_collector.records import POSE_RATE, Sweeps, runs
from beamtrack_inference.core.observations import Inputs
from beamtrack_inference.models.tracker.verdicts import FAULTS, NAMING_SECONDS, WHEELS
from beamtrack_inference.running.rows import Track

Fault = RouterFault | Literal["unknown"]
ROUTER_FAULTS: dict[Fault, str] = {
    **FAULTS,  # type: ignore[dict-item]  # a dict's keys are invariant
    "unknown": "is not in the model, so its sweeps are ignored",
}
"""Each completes a sentence that begins with the router's name."""
NO_REFEREE = (
    "is too old to check its answers against the sweeps, so it may be far off while `tracking` "
    "and names no faulty router. Train it again"
)


@dataclass(frozen=True)
class Finding:
    """One fault, as one station met it."""

    station: str
    router: str | None
    """None stands for the station's odometry."""
    fault: Fault | Literal["set_aside"]
    since: float
    """When it was first noticed, in Unix seconds."""
    share: float
    """Of the station's track."""


def describe(findings: Iterable[Finding], start: float) -> list[str]:
    """One line for each fault, the most lasting first. `start` is the recording's first sweep."""
    alike: dict[str, list[Finding]] = {}
    for one in findings:
        what = WHEELS if one.fault == "set_aside" else f"{one.router} {ROUTER_FAULTS[one.fault]}"
        alike.setdefault(what, []).append(one)
    lines = []
    for what, found in sorted(alike.items(), key=lambda item: -sum(f.share for f in item[1])):
        since = min(one.since for one in found)
        when = f"{since - start:.0f} s, {datetime.fromtimestamp(since, UTC):%H:%M:%S} UTC"
        shares = ", ".join(f"{one.share:.1%} of {one.station}'s track" for one in found)
        lines.append(f"{what} (from {when}; on {shares})")
    return lines


@dataclass
class Tally:
    """Counts the faults of one station's track as its pieces pass."""

    station: str
    _rows: int = 0
    _routers: dict[tuple[str, RouterFault], list[float]] = field(default_factory=dict)
    """For each fault, the times of the rows that have it."""
    _set_aside: list[float] = field(default_factory=list)

    def counting(self, pieces: Iterable[Track]) -> Iterator[Track]:
        for piece in pieces:
            self._rows += len(piece.verdicts)
            for time, verdict in zip(piece.estimates.time.tolist(), piece.verdicts, strict=True):
                for fault in verdict.faults:
                    self._routers.setdefault(fault, []).append(time)
                if not verdict.wheels:
                    self._set_aside.append(time)
            yield piece

    def findings(self) -> list[Finding]:
        found = [
            Finding(self.station, router, fault, times[0], len(times) / self._rows)
            for (router, fault), times in self._routers.items()
        ]
        # As in a position's reason, odometry that is doubted only for a moment is not named.
        aside = np.array(self._set_aside)
        spells = [aside[rows] for rows in runs(aside, gap=1.5 / POSE_RATE)]
        if lasting := [spell for spell in spells if spell[-1] - spell[0] >= NAMING_SECONDS]:
            share = sum(map(len, lasting)) / self._rows
            found.append(Finding(self.station, None, "set_aside", lasting[0].item(0), share))
        return found


def unknown_routers(inputs: Inputs, station: str, sweeps: Sweeps) -> list[Finding]:
    """Each lasts from its first sweep to its last."""
    found, seconds = [], max(float(np.ptp(sweeps.time)), 1 / POSE_RATE)
    for router in sorted(set(sweeps.router) - set(inputs.routers)):
        first, last = sweeps.time[sweeps.router == router][[0, -1]].tolist()
        found.append(Finding(station, router, "unknown", first, (last - first) / seconds))
    return found
