"""A drive through the virtual room: when stations sweep, and what the routers hear of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import TypedDict, Unpack, get_args

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.antenna import SECTORS
from beamtrack_collector.lab.robot import Robot, Route
from beamtrack_collector.lab.room import Room
from beamtrack_collector.records import RESPONDER, Floats, Poses, Singles, Sweeps, pose_times

MAX_ROUTERS = 64
MAX_STATIONS = 8
"""As many as a Talon lets associate."""
MAX_RATE = 200.0
MAX_SECONDS = 7 * 86400.0
AIR_SECONDS = 0.001
"""How long a sweep and its feedback keep the channel busy."""
SENSITIVITY_DB = -2.0
"""The SNR at which half the frames are decoded."""
MAX_DECODED_SHARE = 0.95
FADING_SIGMA_DB = 1.0
"""Common to the frames of a sweep."""
FRAME_SIGMA_DB = 0.8
CUT_SHORT_SHARE = 0.1
"""Of the sweeps. Each is interrupted by a station that the sender cannot hear."""
MAX_SNR_DB = 60
STEPS_PER_DB = 16
POLL_SECONDS, READ_SECONDS = 0.05, 0.005
CHUNK_SWEEPS = 10_000
MAX_CHUNK_SECONDS = 600
ROBOT_STREAM, PERSON_STREAM, SWEEP_STREAM = 1, 2, 3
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


class Drive:
    """Robots in a room from `start` on. `rate` is in sweeps a second, per router and station.

    The same `room_seed` with another `seed` is the same room on another drive.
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
        start: float = 1_700_000_000.0,
    ) -> None:
        require_within("routers", routers, 1, MAX_ROUTERS)
        require_within("stations", stations, 1, MAX_STATIONS)
        require_within("rate", rate, 0.01, MAX_RATE)
        require_within("seed", seed, 0, 2**32)
        require_within("room seed", room_seed, 0, 2**32)
        if route not in get_args(Route):
            raise BeamtrackError(f"there is no route {route!r}; choose loop or roam")
        self.seed, self.rate, self.start = seed, rate, start
        self.room = Room(room_seed, routers)
        self.routers = [f"ap{number + 1}" for number in range(routers)]
        self.robots = {
            f"robot{number + 1}": Robot(
                route, start, np.random.default_rng([seed, ROBOT_STREAM, number])
            )
            for number in range(stations)
        }
        self.addresses = {
            name: f"02:00:00:00:00:{number + 1:02x}" for number, name in enumerate(self.robots)
        }
        self._person = Robot("roam", start, np.random.default_rng([seed, PERSON_STREAM]))
        self._chunk_seconds = ceil(
            min(CHUNK_SWEEPS / (rate * stations * routers), MAX_CHUNK_SECONDS)
        )

    def chunks(self, seconds: float) -> Iterator[Sweeps]:
        """The sweeps of the first `seconds`, in time order and in pieces of bounded size."""
        require_length(seconds)
        for number in range(ceil(seconds / self._chunk_seconds)):
            first = number * self._chunk_seconds
            length = min(self._chunk_seconds, seconds - first)
            yield Sweeps.concatenate(
                [self.heard_by(router, first, length) for router in range(len(self.routers))]
            ).by_time()

    def heard_by(self, router: int, first: int, seconds: float) -> Sweeps:
        """One router's sweeps over `seconds`, from `first` seconds after the start."""
        rng = np.random.default_rng([self.seed, SWEEP_STREAM, router, first])
        names = np.array(list(self.robots), dtype=object)
        count = rng.poisson(self.rate * len(names) * seconds)
        time = self.start + first + np.sort(rng.uniform(0, seconds, count))
        # Contention: a sweep that begins while the channel is busy is lost.
        time = time[np.diff(time, prepend=-np.inf) > AIR_SECONDS]
        sender = rng.integers(len(names), size=len(time))
        rows = np.empty((len(time), 4))
        for number, robot in enumerate(self.robots.values()):
            rows[sender == number] = robot.poses(time[sender == number]).rows()
        snr = _measure(
            self.room.snr(router, Poses.from_rows(rows), self._person.poses(time).xy), rng
        )
        sweeps = Sweeps.build(
            time,
            SECTORS,
            snr,
            router=self.routers[router],
            station=names[sender],
            direction=RESPONDER,
            arrival=time + _poll_delay(time),
        )
        return sweeps[np.flatnonzero(np.isfinite(snr).any(axis=1))]


@dataclass(frozen=True, slots=True)
class Simulation:
    sweeps: Sweeps
    poses: dict[str, Poses]
    """By station, at 10 Hz."""
    odometry: dict[str, Poses]


def simulate(seconds: float, **options: Unpack[DriveOptions]) -> Simulation:
    """A whole drive in memory. Its stations are robot1, robot2, ... and its routers ap1, ..."""
    drive = Drive(**options)
    sweeps = Sweeps.concatenate(list(drive.chunks(seconds)))
    times = pose_times(drive.start, drive.start + seconds)
    return Simulation(
        sweeps,
        {name: robot.poses(times) for name, robot in drive.robots.items()},
        {name: robot.odometry(times) for name, robot in drive.robots.items()},
    )


def require_length(seconds: float) -> None:
    require_within("seconds", seconds, 0.1, MAX_SECONDS)


def require_within(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise BeamtrackError(f"{name} is {value}; choose a value from {low:.10g} to {high:.10g}")


def _measure(snr: Singles, rng: np.random.Generator) -> Singles:
    """Add fading and noise, round as the chip does, and miss frames."""
    count, sectors = snr.shape
    snr += FADING_SIGMA_DB * rng.standard_normal((count, 1), np.float32)
    snr += FRAME_SIGMA_DB * rng.standard_normal(snr.shape, np.float32)
    decoded = MAX_DECODED_SHARE / (1 + np.exp(SENSITIVITY_DB - snr))
    sent = np.where(rng.random(count) < CUT_SHORT_SHARE, rng.integers(1, sectors, count), sectors)
    heard = (rng.random(snr.shape, np.float32) < decoded) & (np.arange(sectors) < sent[:, None])
    rounded = np.rint(np.minimum(snr, MAX_SNR_DB) * STEPS_PER_DB) / STEPS_PER_DB
    return np.where(heard, rounded, np.float32(np.nan))


def _poll_delay(time: Floats) -> Floats:
    """The wait until a collector's next read of the router has come back."""
    return READ_SECONDS + -time % POLL_SECONDS
