"""Where a server's thread leaves the robots' batches, and the collector's run picks them up."""

import time
from collections.abc import Callable, Collection
from math import inf
from queue import Queue
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from beamtrack_api.answers import Origin
from beamtrack_api.errors import (
    BeamtrackError,
    UnknownStationError,
    UnreachableError,
    WrongOriginError,
)
from beamtrack_api.labels import MAX_ROWS
from beamtrack_collector.live_labels.labeller import LATE_SECONDS, Labeller, Stretch
from beamtrack_collector.records import MAX_METRES, Event, Poses
from beamtrack_collector.stream.messages import Name

MAX_WAITING_BATCHES = 100
MAX_AGE = 86400.0
MAX_ODOMETRY_LEAD, MAX_CORRECTION_LEAD = 1.0, 60.0
"""Seconds by which a sample may lie in the future. A localiser dates its corrections ahead."""
CLOCK_EVENT_SECONDS = 60.0
LAST_WAIT_SECONDS = 0.6
NOBODY = "no robot sends its poses; run the ROS node with mode:=label"
SILENT = "the robot's poses have stopped coming; its node keeps them until the network is back"

Number = Annotated[float, Field(ge=-MAX_METRES, le=MAX_METRES)]
Samples = Annotated[list[tuple[float, Number, Number, Number]], Field(max_length=MAX_ROWS)]
"""Time on the collector's clock, x, y and yaw."""


class Batch(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)

    origin: Origin
    frame: Name
    odometry_frame: Name
    odometry: Samples
    corrections: Samples
    """Of `odometry_frame` in `frame`."""
    clock_offset: float
    """The collector's clock minus the robot's."""
    clock_error: float


class Inbox:
    """`put` and the attributes are for any thread, the other methods for the run's."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.clock: Callable[[], float] | None = None
        self.stations: Collection[str] = ()
        """Those that the site file lists, or that were heard."""
        self.labellers: dict[str, Labeller] = {}
        self.problems: dict[str, str] = {}
        """Why a station gets no labels now."""
        self._batches: Queue[tuple[str, Batch]] = Queue(MAX_WAITING_BATCHES)
        self._frames: dict[str, tuple[str, str]] = {}
        self._heard: dict[str, float] = {}
        self._clock_logged: dict[str, float] = {}
        self._started = self._earliest = -inf
        self._refusal = (-inf, "")
        """When a batch was last refused, and why."""

    def begin(self, clock: Callable[[], float], *, continued: bool) -> None:
        """A robot keeps its poses until they are taken. A new recording needs no old ones."""
        self._started = clock()
        self._earliest = self._started - (MAX_AGE if continued else LATE_SECONDS)
        self.clock = clock

    def now(self) -> float:
        if self.clock is None:
            raise UnreachableError("the collector is starting")
        return self.clock()

    def put(self, station: str, batch: Batch) -> None:
        try:
            self._require_welcome(station, batch)
        except BeamtrackError as error:
            self._refusal = self.now(), f"a robot's poses are refused; {error}"
            raise
        if self._batches.full():
            raise UnreachableError(f"{MAX_WAITING_BATCHES} batches are waiting already")
        self._batches.put((station, batch))

    def _require_welcome(self, station: str, batch: Batch) -> None:
        if batch.origin != self.origin:
            raise WrongOriginError(f"origin: this recording is {self.origin}, not {batch.origin}")
        if station not in self.stations:
            known = ", ".join(self.stations) or "none yet"
            raise UnknownStationError(f"station: {station!r} is not recorded; these are: {known}")
        frames = batch.frame, batch.odometry_frame
        if (first := self._frames.setdefault(station, frames)) != frames:
            raise BeamtrackError(f"frame: {station} began with {'>'.join(first)}; keep to that")

    def take(self) -> tuple[list[Stretch], list[Event]]:
        """The labels from the batches that wait, and a note of each robot's clock every minute."""
        now, changed, events = self.now(), {}, []
        for station, batch in [self._batches.get() for _ in range(self._batches.qsize())]:
            if station not in self.labellers:
                new = Labeller(station, batch.frame, batch.odometry_frame)
                self.labellers = self.labellers | {station: new}
            labeller = changed[station] = self.labellers[station]
            labeller.add(
                self._possible(batch.odometry, now + MAX_ODOMETRY_LEAD),
                self._possible(batch.corrections, now + MAX_CORRECTION_LEAD),
            )
            self._heard[station] = now
            if now - self._clock_logged.get(station, -inf) > CLOCK_EVENT_SECONDS:
                self._clock_logged[station] = now
                events.append(_clock_event(now, station, batch))
        return [stretch for each in changed.values() for stretch in each.stretches()], events

    def alarms(self, unstored: dict[str, str]) -> dict[str, str]:
        """`unstored` says why the recording has refused a station's labels."""
        oldest = self.now() - LATE_SECONDS
        problems = {name: each.problem for name, each in self.labellers.items() if each.problem}
        problems |= {name: SILENT for name, heard in self._heard.items() if heard < oldest}
        self.problems = problems | unstored
        alarms = {f"labels of {name}": cause for name, cause in self.problems.items()}
        refused_at, refusal = self._refusal
        if refused_at > oldest:
            alarms["labels"] = refusal
        elif not self.labellers and self._started < oldest:
            alarms["labels"] = NOBODY
        return alarms

    def wait_for_last_batches(self) -> None:
        """At the end of a run, the poses of its last moments are still on their way."""
        end = self.now()
        if any(heard > end - LATE_SECONDS for heard in self._heard.values()):
            time.sleep(LAST_WAIT_SECONDS)

    def _possible(self, rows: Samples, latest: float) -> Poses:
        return Poses.from_rows([row for row in rows if self._earliest <= row[0] <= latest])


def _clock_event(now: float, station: str, batch: Batch) -> Event:
    offset, error = batch.clock_offset, batch.clock_error
    cause = f"{station} sends its poses; its clock is off by {-offset:+.3f} ± {error:.3f} s"
    detail = {"station": station, "offset": offset, "error": error, "cause": cause}
    return Event(now, "labels", detail=detail)
