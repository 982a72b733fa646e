"""The thread that keeps reading one router, whatever happens to the link."""

import threading
import time
from collections.abc import Callable
from ipaddress import IPv4Address
from typing import NamedTuple

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Event
from beamtrack_collector.routers import ring, scripts
from beamtrack_collector.routers.dumps import FirmwareError, GarbledError, split_dump
from beamtrack_collector.routers.site import Router
from beamtrack_collector.routers.ssh import Connection, LinkError, LoginError, Loop, StallError

FIRST_RETRY_SECONDS = 0.1
LAST_RETRY_SECONDS = 5.0
BURST_SECONDS = 0.1
"""The least time from one burst of traffic to the next."""
FAILED_BURSTS = 3
"""Traffic counts as failing after this many in a row: one lost ping means nothing."""
FAILING_BURST_SECONDS = 1.0
"""The pause between bursts while traffic is failing."""
COMMAND_NOT_FOUND = 127

FAULTS: dict[type[BeamtrackError], str] = {
    LinkError: "disconnected",
    StallError: "stalled",
    LoginError: "refused",
    GarbledError: "garbled",
    FirmwareError: "firmware",
}
"""The kind of event that each error is recorded as."""


class Clock:
    """Unix seconds that never step: the wall clock is consulted once."""

    # Linux's monotonic clock stands still while a laptop sleeps.
    _SOURCE = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)

    def __init__(self) -> None:
        self._offset = time.time() - time.clock_gettime(self._SOURCE)

    def __call__(self) -> float:
        return self._offset + time.clock_gettime(self._SOURCE)


class PollResult(NamedTuple):
    router: str
    step: ring.Step


Report = PollResult | Event | Exception


def read_ring(loop: Loop, clock: Clock) -> ring.Read:
    requested = clock()
    loop.request()
    status, output, boot = loop.reply()
    answered = clock()
    return ring.Read(split_dump(status, output), requested, answered, boot)


class Traffic:
    """Keeps the router sending to one station, without ever making the caller wait."""

    def __init__(self, connection: Connection, router: Router, station: IPv4Address) -> None:
        self._loop = connection.loop(scripts.traffic(router.traffic_tool, station))
        self._tool, self._station = router.traffic_tool, station
        self._busy, self._due = False, 0.0
        self.failures = 0
        self.problem = ""
        """What to do about the last burst, if it failed."""

    def send_if_due(self, now: float) -> None:
        if self._busy and (reply := self._loop.reply_if_ready()):
            self._busy = False
            self.failures = self.failures + 1 if reply.status else 0
            self.problem = self._explain(reply.status) if reply.status else ""
            if self.failures >= FAILED_BURSTS:
                self._due = now + FAILING_BURST_SECONDS
        if not self._busy and now >= self._due:
            self._loop.request()
            self._busy, self._due = True, now + BURST_SECONDS

    def _explain(self, status: int) -> str:
        if status == COMMAND_NOT_FOUND:
            return f"the router has no {self._tool}; install it or choose another traffic_tool"
        server = " and that it runs `iperf3 -s`" if self._tool == "iperf3" else ""
        return f"{self._tool} does not reach {self._station}; check the station's address{server}"


class Poller(threading.Thread):
    """Reports each read's `PollResult`, each fault's `Event`, and any exception that is a bug."""

    def __init__(
        self,
        router: Router,
        rate: float,
        cursor: ring.Cursor | None,
        clock: Clock,
        report: Callable[[Report], None],
    ) -> None:
        super().__init__(name=f"poll {router.name}", daemon=True)
        self._router, self._period, self._cursor = router, 1 / rate, cursor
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
        while not self._stopping.is_set():
            began = self._clock()
            try:
                with Connection(self._router) as self._connection:
                    self._poll(self._connection)
            except tuple(FAULTS) as error:
                self._report_state(FAULTS[type(error)], str(error))
            except Exception as error:
                self._report(error)
                return
            if self._clock() - began > 2 * LAST_RETRY_SECONDS:
                pause = FIRST_RETRY_SECONDS
            self._stopping.wait(pause)
            pause = min(2 * pause, LAST_RETRY_SECONDS)

    def _poll(self, connection: Connection) -> None:
        loop = connection.loop(scripts.POLL)
        # Each flow, with the problem that was last reported of it.
        traffic = {Traffic(connection, self._router, to): "" for to in self._router.traffic}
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
                traffic[flow] = flow.problem if flow.failures >= FAILED_BURSTS else ""
                if traffic[flow] and not reported:
                    self._report(Event(now, "traffic", self._router.name, {"cause": flow.problem}))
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
