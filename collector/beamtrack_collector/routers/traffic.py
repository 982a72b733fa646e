"""Keeps a link busy, since an idle one gives no sweeps."""

from ipaddress import IPv4Address
from typing import NamedTuple

from beamtrack_collector.routers import scripts
from beamtrack_collector.routers.scripts import TrafficTool
from beamtrack_collector.routers.site import Router
from beamtrack_collector.routers.ssh import Connection, Loop, Reply

BURST_SECONDS = 0.1
"""The least time from one burst of traffic to the next."""
FAILED_BURSTS = 3
"""Traffic counts as failing after this many in a row: one lost ping means nothing."""
FAILING_BURST_SECONDS = 1.0
"""The pause between bursts while traffic is failing."""
COMMAND_NOT_FOUND = 127
SERVER_BUSY = b"server is busy"
"""iperf3 serves one client, which may be a collector or the last burst of `doctor`."""


class Finding(NamedTuple):
    tool: str
    """The one whose bursts arrive, if any."""
    text: str
    fallback: bool = False


class _Bursts:
    """One tool's bursts to one station, sent without ever making the caller wait."""

    def __init__(self, connection: Connection, tool: TrafficTool, station: IPv4Address) -> None:
        self.tool, self._connection, self._station = tool, connection, station
        self._loop: Loop | None = None
        self._waiting, self._due = False, 0.0
        self.last: Reply | None = None
        self.failures = 0

    @property
    def works(self) -> bool:
        return self.last is not None and not self.failures

    @property
    def problem(self) -> str:
        if self.last and self.last.status == COMMAND_NOT_FOUND:
            return f"the router has no {self.tool}; install it"
        if self.tool == "ping":
            return f"ping does not reach {self._station}; check the station's address and link"
        return (
            f"no iperf3 server answers at {self._station}; "
            "run `beamtrack setup` for that station, or `iperf3 -s` on it"
        )

    def send_if_due(self, now: float) -> None:
        self._loop = self._loop or self._connection.loop(scripts.traffic(self.tool, self._station))
        if self._waiting and (reply := self._loop.reply_if_ready()):
            self._waiting, self.last = False, reply
            busy = SERVER_BUSY in reply.output
            self.failures = self.failures + 1 if reply.status and not busy else 0
            if busy or self.failures >= FAILED_BURSTS:
                self._due = now + FAILING_BURST_SECONDS
        if not self._waiting and now >= self._due:
            self._loop.request()
            self._waiting, self._due = True, now + BURST_SECONDS


class Traffic:
    """By default iperf3, which alone is known to cause sweeps, and pings while that fails."""

    def __init__(self, connection: Connection, router: Router, station: IPv4Address) -> None:
        tool = router.traffic_tool
        self._station = station
        self._preferred = _Bursts(connection, "iperf3" if tool == "auto" else tool, station)
        self._fallback = _Bursts(connection, "ping", station) if tool == "auto" else None

    def send_if_due(self, now: float) -> None:
        preferred, fallback = self._preferred, self._fallback
        preferred.send_if_due(now)
        if fallback and preferred.last and preferred.last.status:
            was_failing = fallback.failures
            fallback.send_if_due(now)
            # The link is back. What iperf3 met while it was down says nothing of the server.
            if was_failing and fallback.works:
                preferred.failures = min(preferred.failures, 1)
        elif fallback:
            fallback.last, fallback.failures = None, 0

    def finding(self, failed_bursts: int = 1) -> Finding | None:
        """What arrives. None until a burst has, or until `failed_bursts` in a row have not."""
        preferred, last_resort = self._preferred, self._fallback or self._preferred
        if preferred.works:
            return Finding(preferred.tool, f"{preferred.tool} to {self._station}")
        if preferred.failures < failed_bursts:
            return None
        if last_resort.works:
            return Finding(
                "ping", f"only pings, which may cause no sweeps: {preferred.problem}", True
            )
        return Finding("", last_resort.problem) if last_resort.failures >= failed_bursts else None


def flows(connection: Connection, router: Router) -> list[Traffic]:
    return [Traffic(connection, router, station) for station in router.traffic]
