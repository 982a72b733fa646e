"""A furnished room in three dimensions, and the SNRs of its links."""

import numpy as np

from beamtrack_collector.lab.antenna import SECTORS, Antenna, Reals
from beamtrack_collector.lab.boxes import Box, Boxes
from beamtrack_collector.lab.floor import Floor, at_height
from beamtrack_collector.lab.furniture import CEILING, CONCRETE, PLASTER, furnish, shifted
from beamtrack_collector.lab.rays import WEAKEST_GAIN, Scene
from beamtrack_collector.lab.room import (
    DAY_STREAM,
    FURNISHED_STREAM,
    ROUTER_AIM_SIGMA,
    ROUTER_STREAM,
    SNR_AT_ONE_METRE,
    Router,
    drift,
    places_on_walls,
)
from beamtrack_collector.lab.routes import WALKING
from beamtrack_collector.records import Floats, Integers, Poses, Sender, Singles

SIZE_RANGE = ([9.0, 7.0], [14.0, 9.5])
ROUTER_HEIGHT_RANGE = (1.2, 2.1)
ROUTER_CLEARANCE = 0.7
"""Metres to the furniture. Nobody hangs a router behind a cabinet."""
ROUTER_PLACES = 1024
"""How many are tried: enough for the most routers along the fullest walls."""
ANTENNA_HEIGHT_RANGE = (0.4, 0.6)
ANTENNA_OFFSET_RANGE = (0.05, 0.2)
"""Metres from the axis about which the robot turns."""
MIN_PEOPLE, MAX_PEOPLE = 2, 5
PERSONAL_SPACE = 0.5
"""Metres that people keep from the antenna."""
SWEEPS_AT_ONCE = 500


class FurnishedRoom:
    """Like `Room`. Every router is a unit of its own, and all robots are alike."""

    gait = WALKING

    def __init__(self, seed: int, routers: int, day: int = 0) -> None:
        rng = np.random.default_rng([seed, FURNISHED_STREAM])
        self.name = f"virtual-furnished-room-{seed}"
        size = rng.uniform(*SIZE_RANGE).round(1)
        walls = (PLASTER, CONCRETE)[rng.integers(2)]
        shell = Box((size[0] / 2, size[1] / 2, CEILING / 2), (size[0], size[1], CEILING), 0, walls)
        heavy, light = furnish(size, rng)

        design = Antenna.design(rng)
        self.antenna = design.another_unit(rng)
        side, self.antenna_yaw = rng.uniform(-np.pi, np.pi, 2).tolist()
        offset = rng.uniform(*ANTENNA_OFFSET_RANGE) * np.array([np.cos(side), np.sin(side)])
        self.antenna_place = np.r_[offset, rng.uniform(*ANTENNA_HEIGHT_RANGE)]
        """Forward, left and up, from the floor under the robot's axis."""

        places, inward = places_on_walls(size, ROUTER_PLACES, rng)
        room_for_it = Boxes.of(heavy).distance(at_height(places, ROUTER_HEIGHT_RANGE[0]))
        self.routers = []
        for number, place in enumerate(np.flatnonzero(room_for_it > ROUTER_CLEARANCE)[:routers]):
            own = np.random.default_rng([seed, ROUTER_STREAM, number])
            height = own.uniform(*ROUTER_HEIGHT_RANGE)
            yaw = inward[place] + own.normal(0, ROUTER_AIM_SIGMA)
            unit = design.another_unit(own)
            self.routers.append(Router(f"ap{number + 1}", places[place], height, yaw, unit))

        today = np.random.default_rng([seed, DAY_STREAM, day])
        self.people = int(today.integers(MIN_PEOPLE, MAX_PEOPLE, endpoint=True))
        if day:
            light = shifted(size, heavy, light, today)
            self.antenna, self.routers = drift(self.antenna, self.routers, today)
        self.floor = Floor(size, heavy + light)
        self.scene = Scene(shell, heavy + light, rng)

    def snr(self, router: Router, poses: Poses, people: Floats, sender: Sender) -> Singles:
        """(n, sectors) in dB, for a robot at `poses` and (people, n, 2) bodies."""
        total = np.empty((len(poses), len(SECTORS)), np.float32)
        for first in range(0, len(poses), SWEEPS_AT_ONCE):
            some = slice(first, first + SWEEPS_AT_ONCE)
            total[some] = self._gain(router, poses[some], people[:, some], sender)
        # Where no path is left, the SNR is still a number.
        return np.asarray(10 * np.log10(SNR_AT_ONE_METRE * (total + WEAKEST_GAIN / 100)))

    def _gain(self, router: Router, poses: Poses, people: Floats, sender: Sender) -> Singles:
        """The powers of all paths add, as in equation 31 of the DDND paper."""
        forward, left, height = self.antenna_place
        offset = (forward + 1j * left) * np.exp(1j * poses.yaw)
        xy = poses.xy + np.column_stack([offset.real, offset.imag])
        apart = np.maximum(np.linalg.norm(people - xy, axis=2, keepdims=True), 1e-9)
        people = xy + (people - xy) * np.maximum(PERSONAL_SPACE / apart, 1)
        paths = self.scene.trace(
            at_height(router.xy[None], router.height),
            at_height(xy, height),
            people.transpose(2, 0, 1),
        )
        ends = [
            (self.antenna, _angles(paths.from_station, poses.yaw[paths.row] + self.antenna_yaw)),
            (router.antenna, _angles(paths.from_router, router.yaw)),
        ]
        (sending, departure), (listening, arrival) = ends if sender == "station" else ends[::-1]
        received = paths.gain * listening.listening(*arrival)
        return _sum_by_row(paths.row, received, sending.sending(*departure), len(poses))


def _angles(directions: Reals, yaw: Floats | float) -> tuple[Reals, Reals]:
    """The azimuth and the elevation, for an antenna that faces `yaw`."""
    x, y, z = directions
    return (np.arctan2(y, x) - yaw).astype(np.float32), np.arctan2(z, np.hypot(x, y))


def _sum_by_row(row: Integers, weight: Reals, gains: Singles, rows: int) -> Singles:
    from scipy.sparse import coo_array  # slow to import, and idle in an empty room

    return np.asarray(coo_array((weight, (row, np.arange(len(row)))), (rows, len(row))) @ gains)
