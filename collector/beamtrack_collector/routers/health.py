"""How each router and station is doing, and when that deserves an alarm."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from beamtrack_collector.records import MAX_TIME_ERROR, Event
from beamtrack_collector.routers.poller import FAULTS
from beamtrack_collector.routers.ring import NamedSweep, Sweep
from beamtrack_collector.routers.site import Site
from beamtrack_collector.stream import RouterHealth

RATE_SECONDS = 5.0
SILENT_SECONDS = 5.0
"""A router or a station without a sweep for this long raises an alarm."""
_SILENT_REMEDY = "`beamtrack doctor` checks the association, the listing and the traffic"
_SLOW_CAUSE = f"reads take so long that sweeps are dated worse than {MAX_TIME_ERROR} s; use a cable"


@dataclass(frozen=True)
class Status:
    """The run so far."""

    seconds: float
    sweeps: int
    poorly_dated: int
    routers: list[RouterHealth]
    stations: list["SweepRate"]
    alarms: dict[str, str]
    """Cause and remedy, by router or station."""


class SweepRate(NamedTuple):
    """Of one router or station. The fields mean what they do in `RouterHealth`."""

    name: str
    rate: float
    age: float | None
    sectors: float


class _RecentSweeps:
    """The sweeps of the last few seconds."""

    def __init__(self, name: str, now: float) -> None:
        self.name, self.since = name, now
        self.was_silent = False
        self._last: float | None = None
        self._recent: deque[tuple[float, int, bool]] = deque()
        """Each sweep's arrival, its number of sectors, and whether it is poorly dated."""

    def add(self, sweep: Sweep) -> None:
        self._last = sweep.arrival
        self._recent.append((sweep.arrival, len(sweep.snr), sweep.time_error > MAX_TIME_ERROR))

    def is_silent(self, now: float) -> bool:
        return now - max(self._last or 0.0, self.since) > SILENT_SECONDS

    def is_poorly_dated(self, now: float) -> bool:
        poor = sum(poorly_dated for _, _, poorly_dated in self._recent)
        return now - self.since > 2 * RATE_SECONDS and poor > len(self._recent) / 2

    def sweep_rate(self, now: float, started: float) -> SweepRate:
        while self._recent and self._recent[0][0] < now - RATE_SECONDS:
            self._recent.popleft()
        count = len(self._recent)
        return SweepRate(
            self.name,
            count / min(max(now - started, 1.0), RATE_SECONDS),
            None if self._last is None else max(now - self._last, 0.0),
            sum(sectors for _, sectors, _ in self._recent) / max(count, 1),
        )


class Health:
    def __init__(self, site: Site, now: float) -> None:
        self._started = now
        self._routers = {router.name: _RecentSweeps(router.name, now) for router in site.routers}
        self._carriers = {r.name: r.rides_on for r in site.routers if r.rides_on}
        stations = [*(site.stations or {}).values(), *self._carriers.values()]
        self._stations = {name: _RecentSweeps(name, now) for name in stations}
        self._standing_alarms: dict[str, str] = {}
        self._lost = dict.fromkeys(self._routers, 0)
        self.sweeps = self._poorly_dated = 0
        self.had_fault: set[str] = set()
        """The routers that have had a fault."""
        self.states = dict.fromkeys(self._routers, ("connecting", ""))
        """Each router's state, and its cause if that is a fault."""

    def add_sweeps(self, reader: str, named: list[NamedSweep]) -> None:
        for sweep, (_, station, _) in named:
            if station not in self._stations:
                self._stations[station] = _RecentSweeps(station, sweep.arrival)
            self._routers[reader].add(sweep)
            self._stations[station].add(sweep)
            self.sweeps += 1
            self._poorly_dated += sweep.time_error > MAX_TIME_ERROR

    def add_event(self, event: Event) -> None:
        if event.kind == "loss":
            self._lost[event.router] += event.detail["frames"]
        elif event.kind == "connected":
            self.states[event.router] = ("ok", "")
            self._routers[event.router].since = event.time
        elif event.kind in FAULTS.values():
            self.states[event.router] = (event.kind, event.detail["cause"])
            self.had_fault.add(event.router)
        elif event.kind == "clock":
            wrong = abs(event.detail["ahead"]) > MAX_TIME_ERROR
            self._standing_alarms["clock"] = event.detail["cause"] if wrong else ""
        elif event.kind in ("locked", "unlocked"):
            self._standing_alarms["recording"] = event.detail.get("cause", "")

    def status(self, now: float) -> tuple[Status, list[Event]]:
        """Also gives an event for each router or station that has just fallen silent."""
        routers, alarms, events = [], {}, []
        for name, recent in self._routers.items():
            _, rate, age, sectors = recent.sweep_rate(now, self._started)
            state, cause = self.states[name]
            if state == "ok" and recent.is_silent(now):
                other_end = "access point" if name in self._carriers else "station"
                state, cause = "silent", f"hears no {other_end}; {_SILENT_REMEDY}"
                if not recent.was_silent:
                    events.append(Event(now, "silent", name, {"cause": cause}))
            elif state == "ok" and recent.is_poorly_dated(now):
                state, cause = "slow", _SLOW_CAUSE
            recent.was_silent = state == "silent"
            routers.append(RouterHealth(name, state, rate, age, sectors, self._lost[name]))
            if cause:
                alarms[name] = cause
        for name, recent in self._stations.items():
            if silent := recent.is_silent(now):
                cause = alarms[f"station {name}"] = f"no router hears {name}; {_SILENT_REMEDY}"
                if not recent.was_silent:
                    events.append(Event(now, "silent", "", {"station": name, "cause": cause}))
            recent.was_silent = silent
        alarms |= {name: cause for name, cause in self._standing_alarms.items() if cause}
        stations = [recent.sweep_rate(now, self._started) for recent in self._stations.values()]
        totals = (now - self._started, self.sweeps, self._poorly_dated)
        return Status(*totals, routers, stations, alarms), events
