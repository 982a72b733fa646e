"""The thread that keeps reading one router, whatever happens to the link."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Event
from beamtrack_collector.routers import ring, scripts
from beamtrack_collector.routers.clock import Clock
from beamtrack_collector.routers.dumps import (
    OLD_DRIVER,
    FirmwareError,
    GarbledError,
    RadioDownError,
    split_dump,
)
from beamtrack_collector.routers.login import LoginError
from beamtrack_collector.routers.names import require_listed_rightly
from beamtrack_collector.routers.probe import read_probe
from beamtrack_collector.routers.site import Router, Site
from beamtrack_collector.routers.ssh import Connection, LinkError, Loop, StallError
from beamtrack_collector.routers.traffic import FAILED_BURSTS, Finding, Traffic, flows

FIRST_RETRY_SECONDS = 0.1
LAST_RETRY_SECONDS = 5.0
LAST_RETRY_SECONDS_RIDING = 1.0
"""A robot drives out of sight and back as a matter of course."""

FAULTS: dict[type[BeamtrackError], str] = {
    LinkError: "disconnected",
    StallError: "stalled",
    LoginError: "refused",
    GarbledError: "garbled",
    FirmwareError: "firmware",
    RadioDownError: "down",
}
"""The kind of event that each error is recorded as."""


class PollResult(NamedTuple):
    router: str
    step: ring.Step


class Identity(NamedTuple):
    router: Router
    address: str
    """The MAC address of its 60 GHz interface."""


Report = PollResult | Identity | Event | Exception


def read_ring(loop: Loop, clock: Clock) -> ring.Read:
    requested = clock()
    loop.request()
    status, output, boot = loop.reply()
    answered = clock()
    return ring.Read(split_dump(status, output), requested, answered, boot)


class Poller(threading.Thread):
    """Reports each read's `PollResult`, each fault's `Event`, and any exception that is a bug."""

    def __init__(
        self,
        site: Site,
        router: Router,
        cursor: ring.Cursor | None,
        clock: Clock,
        report: Callable[[Report], None],
    ) -> None:
        super().__init__(name=f"poll {router.name}", daemon=True)
        self._site, self._router, self._cursor = site, router, cursor
        self._period = 1 / site.poll_rate
        self._clock, self._report = clock, report
        self._stopping = threading.Event()
        self._connection: Connection | None = None
        self._state = ("", "")

    def stop(self) -> None:
        self._stopping.set()
        if self._connection:
            self._connection.close()

    def run(self) -> None:
        pause = FIRST_RETRY_SECONDS
        longest = LAST_RETRY_SECONDS_RIDING if self._router.rides_on else LAST_RETRY_SECONDS
        while not self._stopping.is_set():
            began = self._clock()
            try:
                with Connection(self._router) as self._connection:
                    self._serve(self._connection)
            except tuple(FAULTS) as error:
                self._report_state(FAULTS[type(error)], str(error))
                # Another attempt at a lost link is cheap; one at a wrong password or firmware is
                # a whole login.
                limit = longest if isinstance(error, LinkError) else LAST_RETRY_SECONDS
            except Exception as error:
                self._report(error)
                return
            else:
                return
            if self._clock() - began > 2 * LAST_RETRY_SECONDS:
                pause = FIRST_RETRY_SECONDS
            self._stopping.wait(min(pause, limit))
            pause = min(2 * pause, LAST_RETRY_SECONDS)

    def _serve(self, connection: Connection) -> None:
        probe = read_probe(connection.loop(scripts.PROBE))
        require_listed_rightly(self._site, self._router, probe.address)
        self._report(Identity(self._router, probe.address))
        try:
            self._poll(connection)
        except FirmwareError as error:
            raise FirmwareError(OLD_DRIVER if probe.old_driver else str(error)) from error

    def _poll(self, connection: Connection) -> None:
        loop = connection.loop(scripts.POLL)
        # Each flow, with what was last reported of it.
        traffic: dict[Traffic, Finding | None] = dict.fromkeys(flows(connection, self._router))
        due = self._clock()
        while not self._stopping.is_set():
            try:
                self._read(loop)
            except GarbledError as error:
                # The ring still holds the frames, so one more read is quicker than a new login.
                self._report_state("garbled", str(error))
                self._read(loop)
            now = self._clock()
            for flow, reported in traffic.items():
                flow.send_if_due(now)
                if (finding := flow.finding(FAILED_BURSTS)) and finding != reported:
                    traffic[flow] = finding
                    kind = "sending" if finding.tool else "traffic"
                    detail = {"tool": finding.tool, "cause": finding.text}
                    self._report(Event(now, kind, self._router.name, detail))
            due = max(due + self._period, now)
            self._stopping.wait(due - now)

    def _read(self, loop: Loop) -> None:
        read = read_ring(loop, self._clock)
        step = ring.advance(self._cursor, read) if self._cursor else ring.Step(ring.begin(read))
        self._cursor = step.cursor
        self._report_state("connected")
        self._report(PollResult(self._router.name, step))

    def _report_state(self, state: str, cause: str = "") -> None:
        """A fault that lasts is reported once."""
        if (state, cause) != self._state and not self._stopping.is_set():
            self._state = (state, cause)
            detail = {"cause": cause} if cause else {}
            self._report(Event(self._clock(), state, self._router.name, detail))
