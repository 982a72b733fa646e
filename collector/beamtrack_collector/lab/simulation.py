"""A drive through the virtual room: when links sweep, and what is heard of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import TypedDict, Unpack, get_args

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.antenna import SECTORS
from beamtrack_collector.lab.faults import MAX_SECONDS, read_faults
from beamtrack_collector.lab.furnished import MAX_PEOPLE, FurnishedRoom
from beamtrack_collector.lab.receiver import measure, poll_delay
from beamtrack_collector.lab.robot import Robot
from beamtrack_collector.lab.robot_faults import FaultyRobot
from beamtrack_collector.lab.room import Room, Router
from beamtrack_collector.lab.router_faults import RouterHistory
from beamtrack_collector.lab.routes import AWKWARD, DRIVING, Route
from beamtrack_collector.records import (
    INITIATOR,
    RESPONDER,
    Flags,
    Floats,
    Integers,
    Poses,
    Sender,
    Sweeps,
    pose_times,
)
from beamtrack_collector.routers.site.router import MAX_STATIONS

MAX_ROUTERS = 64
MAX_RATE = 200.0
MAX_DAY = 3650
FIRST_DAY_START, MAX_START = 1_700_000_000.0, 4e9
DAY_SECONDS = 86400
AIR_SECONDS = 0.001
"""How long a sweep and its feedback keep the channel busy."""
ANSWER_SECONDS = 0.0006
"""From the start of a router's sweep to the start of the one with which the station answers."""
CHUNK_SWEEPS = 10_000
MAX_CHUNK_SECONDS = 600
ROBOT_STREAM, PERSON_STREAM, SWEEP_STREAM, ROUTER_SWEEP_STREAM = 1, 2, 3, 4
"""Each is joined to the seed, so that these parts draw independent random numbers."""


class DriveOptions(TypedDict, total=False):
    """The arguments of `Drive`."""

    seed: int
    room_seed: int
    routers: int
    stations: int
    route: Route
    rate: float
    start: float
    furnished: bool
    both_ends: bool
    day: int
    faults: Sequence[str]


class Drive:
    """Robots in a room from `start` on. `rate` is in sweeps a second, per router and station.

    The same `room_seed` with another `seed` is the same room on another drive. Each `day` has
    its own gains, light furniture and people, and by default starts a day after the one before.
    `faults` are texts such as "moved:ap1=1.0@120".
    """

    def __init__(
        self,
        *,
        seed: int = 0,
        room_seed: int = 0,
        routers: int = 1,
        stations: int = 1,
        route: Route = "loop",
        rate: float = 3.0,
        start: float | None = None,
        furnished: bool = False,
        both_ends: bool = False,
        day: int = 0,
        faults: Sequence[str] = (),
    ) -> None:
        require_within("routers", routers, 1, MAX_ROUTERS)
        require_within("stations", stations, 1, MAX_STATIONS)
        require_within("rate", rate, 0.01, MAX_RATE)
        require_within("seed", seed, 0, 2**32)
        require_within("room seed", room_seed, 0, 2**32)
        require_within("day", day, 0, MAX_DAY)
        start = FIRST_DAY_START + day * DAY_SECONDS if start is None else start
        require_within("start", start, 0, MAX_START)
        if route not in get_args(Route):
            routes = ", ".join(get_args(Route))
            raise BeamtrackError(f"there is no route {route!r}; choose one of {routes}")
        self.seed, self.rate, self.start, self.both_ends = seed, rate, start, both_ends
        self.room: Room | FurnishedRoom = (FurnishedRoom if furnished else Room)(
            room_seed, routers, day
        )
        floor = self.room.floor
        self.routers = [router.name for router in self.room.routers]
        names = [f"robot{number + 1}" for number in range(stations)]
        self.faults = read_faults(faults, self.routers, names)
        self._history = RouterHistory(self.room.routers, self.faults, floor, room_seed)
        gait = AWKWARD if route == "awkward" else DRIVING
        self.robots = {
            name: FaultyRobot(
                Robot(floor, route, gait, start, self._rng(ROBOT_STREAM, number)),
                [fault for fault in self.faults if fault.target == name],
                start,
            )
            for number, name in enumerate(names)
        }
        self.addresses = {
            name: f"02:00:00:00:00:{number + 1:02x}" for number, name in enumerate(self.robots)
        }
        self._people = [
            Robot(floor, "roam", self.room.gait, start, self._rng(PERSON_STREAM, number))
            for number in range(day * MAX_PEOPLE, day * MAX_PEOPLE + self.room.people)
        ]
        self._chunk_seconds = ceil(
            min(CHUNK_SWEEPS / (rate * stations * routers), MAX_CHUNK_SECONDS)
        )

    def routers_at(self, second: float) -> dict[str, Router]:
        """Where the routers truly are, by the names that they bear that far into the drive."""
        return {router.name: router for router in self._history.at(second)}

    def check_length(self, seconds: float) -> None:
        require_within("seconds", seconds, 0.1, MAX_SECONDS)
        for fault in self.faults:
            if fault.start >= seconds:
                fault.refuse(f"the drive is over by then, after {seconds:g} s")

    def chunks(self, seconds: float) -> Iterator[Sweeps]:
        """The sweeps of the first `seconds`, in time order and in pieces of bounded size."""
        self.check_length(seconds)
        for number in range(ceil(seconds / self._chunk_seconds)):
            first = number * self._chunk_seconds
            length = min(self._chunk_seconds, seconds - first)
            parts = [self.heard_by(router, first, length) for router in range(len(self.routers))]
            if self.both_ends:
                parts += self._heard_by_stations(range(len(self.robots)), first, length)
            yield Sweeps.concatenate(parts).by_time()

    def heard_by(self, router: int, first: int, seconds: float) -> Sweeps:
        """What one router hears over `seconds`, from `first` seconds after the start."""
        time, station, rng = self._exchanges(router, first, seconds)
        return self._sweeps(router, time, station, "station", rng)

    def heard_by_station(self, station: int, first: int, seconds: float) -> Sweeps:
        """Like `heard_by`, for the sweeps that the routers send to one robot."""
        return self._heard_by_stations([station], first, seconds)[0]

    def _heard_by_stations(
        self, stations: Iterable[int], first: int, seconds: float
    ) -> list[Sweeps]:
        """A router begins each exchange with a sweep of its own, just before the station's."""
        heard = []
        for router in range(len(self.routers)):
            time, station, _ = self._exchanges(router, first, seconds)
            time -= ANSWER_SECONDS
            kept = time >= self.start + first
            rng = self._rng(ROUTER_SWEEP_STREAM, router, first)
            heard.append(self._sweeps(router, time[kept], station[kept], "router", rng))
        sweeps, names = Sweeps.concatenate(heard).by_time(), list(self.robots)
        each = [sweeps[sweeps.station == names[station]] for station in stations]
        return [own[_uncontended(own.time)] for own in each]

    def _exchanges(
        self, router: int, first: int, seconds: float
    ) -> tuple[Floats, Integers, np.random.Generator]:
        """When stations sweep to a router, which ones, and the source of the router's noise."""
        rng = self._rng(SWEEP_STREAM, router, first)
        count = rng.poisson(self.rate * len(self.robots) * seconds)
        time = self.start + first + np.sort(rng.uniform(0, seconds, count))
        time = time[_uncontended(time)]
        return time, rng.integers(len(self.robots), size=len(time)), rng

    def _sweeps(
        self, number: int, time: Floats, station: Integers, sender: Sender, rng: np.random.Generator
    ) -> Sweeps:
        rows = np.empty((len(time), 4))
        for which, robot in enumerate(self.robots.values()):
            rows[station == which] = robot.poses(time[station == which]).rows()
        poses = Poses.from_rows(rows)
        people = np.array([person.poses(time).xy for person in self._people])
        snr = np.full((len(time), len(SECTORS)), np.nan, np.float32)
        names = np.empty(len(time), object)
        for router, some in self._history.stretches(number, time - self.start):
            names[some] = router.name
            if not router.silent:
                snr[some] = self.room.snr(router, poses[some], people[:, some], sender)
        snr = measure(snr, rng)
        sweeps = Sweeps.build(
            time,
            SECTORS,
            snr,
            router=names,
            station=np.array(list(self.robots), dtype=object)[station],
            direction=RESPONDER if sender == "station" else INITIATOR,
            sender=sender,
            arrival=time + poll_delay(time),
        )
        return sweeps[np.flatnonzero(np.isfinite(snr).any(axis=1))]

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])


@dataclass(frozen=True, slots=True)
class Simulation:
    sweeps: Sweeps
    poses: dict[str, Poses]
    """By station, at 10 Hz."""
    odometry: dict[str, Poses]
    routers: dict[str, Router]
    """Where they truly are at the end."""


def simulate(seconds: float, **options: Unpack[DriveOptions]) -> Simulation:
    """A whole drive in memory. Its stations are robot1, robot2, ... and its routers ap1, ..."""
    drive = Drive(**options)
    sweeps = Sweeps.concatenate(list(drive.chunks(seconds)))
    times = pose_times(drive.start, drive.start + seconds)
    return Simulation(
        sweeps,
        {name: robot.poses(times) for name, robot in drive.robots.items()},
        {name: robot.odometry(times) for name, robot in drive.robots.items()},
        drive.routers_at(seconds),
    )


def require_within(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise BeamtrackError(f"{name} is {value}; choose a value from {low:.10g} to {high:.10g}")


def _uncontended(time: Floats) -> Flags:
    """A sweep that begins while the channel is busy is lost."""
    return np.asarray(np.diff(time, prepend=-np.inf) > AIR_SECONDS)
