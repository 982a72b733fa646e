"""What the service knows of each router: its collector's report, and what stations find wrong."""

import logging
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from beamtrack_collector.records import BREAK_SECONDS
from beamtrack_collector.stream.messages import MAX_ROUTERS, HealthMessage, RouterHealth
from beamtrack_inference.running.locator import Locator
from beamtrack_inference.scoring.faults import ROUTER_FAULTS, Fault

log = logging.getLogger("beamtrack")

REPORT_SECONDS = 10.0
"""An older report is from a collector that has stalled."""
FORGET_SECONDS = 300.0
NAMED_STATIONS = 4


@dataclass
class Router:
    """A router that the model or a collector knows, or whose sweeps have come.

    `faults` names each station that now finds it at fault. `known` is whether the model has it.
    The rest is its collector's report: `rate` in sweeps a second, `age` in seconds since the last,
    and the mean number of `sectors` heard. Without a current one, `state` is `no report`.
    """

    id: str
    known: bool
    faults: dict[str, Fault] = field(default_factory=dict)
    state: str = "no report"
    rate: float | None = None
    age: float | None = None
    sectors: float | None = None
    lost_frames: int | None = None


class Routers:
    """Written by the feed's thread, and read by any."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._reports: dict[str, tuple[float, str, RouterHealth]] = {}
        """When each came, by the monotonic clock, and from which publisher's run."""
        self._unknown: dict[tuple[str, str], float] = {}
        """When, by the stream's clock, each station last had a sweep of such a router."""
        self._logged: set[tuple[str, Fault]] = set()

    def take_report(self, message: HealthMessage) -> None:
        now = time.monotonic()
        kept = {name: old for name, old in self._reports.items() if now - old[0] < FORGET_SECONDS}
        fresh = {health.router: (now, message.run, health) for health in message.routers}
        self._reports = (kept if len(kept) < MAX_ROUTERS else {}) | fresh

    def take_sweeps(self, station: str, routers: Iterable[str]) -> None:
        if unknown := set(routers).difference(self._locator.model.inputs.routers):
            kept, now = self._lately_unknown(), self._locator.now()
            fresh = {(router, station): now for router in unknown}
            self._unknown = kept | fresh if len(kept) < MAX_ROUTERS else kept

    def listed(self, runs: Collection[str]) -> list[Router]:
        """`runs` are those of the publishers that are connected."""
        known, reports, now = self._locator.model.inputs.routers, self._reports, time.monotonic()
        routers = {name: Router(name, name in known) for name in (*known, *reports)}
        for (name, fault), stations in self._faults().items():
            router = routers.setdefault(name, Router(name, known=False))
            router.faults |= dict.fromkeys(stations, fault)
        for name, (at, run, health) in reports.items():
            if run in runs and now - at < REPORT_SECONDS:
                router = routers[name]
                router.state, router.rate, router.age = health.state, health.rate, health.age
                router.sectors, router.lost_frames = health.sectors, health.lost_frames
        return [routers[name] for name in sorted(routers)]

    def notices(self) -> list[str]:
        return [_sentence(*key, stations) for key, stations in sorted(self._faults().items())]

    def log_changes(self) -> None:
        """A fault begins with the first station that finds it, and ends with the last."""
        faults = self._faults()
        for key in sorted(faults.keys() - self._logged):
            log.warning("%s", _sentence(*key, faults[key]))
        for router, fault in sorted(self._logged - faults.keys()):
            log.info("No station reports the router %r as %s any more", router, fault)
        self._logged = set(faults)

    def _faults(self) -> dict[tuple[str, Fault], list[str]]:
        """The stations that find each."""
        found: dict[tuple[str, Fault], list[str]] = {}
        for router, stations in self._locator.router_faults().items():
            for station, fault in stations.items():
                found.setdefault((router, fault), []).append(station)
        for router, station in self._lately_unknown():
            found.setdefault((router, "unknown"), []).append(station)
        return found

    def _lately_unknown(self) -> dict[tuple[str, str], float]:
        known, now = self._locator.model.inputs.routers, self._locator.now()
        return {
            key: at
            for key, at in self._unknown.items()
            if abs(now - at) < BREAK_SECONDS and key[0] not in known
        }


def _sentence(router: str, fault: Fault, stations: list[str]) -> str:
    named = ", ".join(map(repr, sorted(stations)[:NAMED_STATIONS]))
    others = " and others" * (len(stations) > NAMED_STATIONS)
    return f"The router {router!r} {ROUTER_FAULTS[fault]} (reported by {named}{others})"
