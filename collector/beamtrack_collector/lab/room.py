"""An empty, flat room with routers on its walls, and the SNRs of their links."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from beamtrack_collector.lab.antenna import Antenna, bearing_index, from_db
from beamtrack_collector.lab.floor import Floor
from beamtrack_collector.lab.people import body_loss_db
from beamtrack_collector.lab.routes import DRIVING
from beamtrack_collector.records import Floats, Poses, Sender, Singles

SIZE = np.array([8.0, 6.0])
"""Metres."""
SCATTERERS = 4
SCATTERER_SHIFT_SIGMA = 0.3
"""Metres by which each is out of place on another day."""
SNR_AT_ONE_METRE = 10**2.7
"""Between antennas of unit gain: P / sigma^2 in equation 31 of the DDND paper."""
SCATTER_GAIN_BELS = (-1.6, -1.0)
REFLECTION_LOSS_BELS = (0.7, 1.2)
"""The ranges from which these are drawn for each scatterer and each path. A bel is 10 dB."""
GOLDEN_ANGLE = 2.39996
ROUTER_WALL_DISTANCE = 0.3
ROUTER_AIM_SIGMA = 0.2
"""Radians by which a router misses the middle of the room."""
EMPTY_STREAM, FURNISHED_STREAM, DAY_STREAM, ROUTER_STREAM, SPARE_STREAM = 0, 11, 12, 13, 14
"""Each is joined to the room's seed, so that these parts draw independent random numbers."""


@dataclass(frozen=True, slots=True, eq=False)
class Router:
    """A router as it hangs at some moment."""

    name: str
    xy: Floats
    height: float
    """Metres above the floor; 0 in the flat room."""
    yaw: float
    antenna: Antenna
    silent: bool = False


class Room:
    """All that stays the same from one drive to the next. More routers leave the first in place."""

    people, gait = 1, DRIVING

    def __init__(self, seed: int, routers: int, day: int = 0) -> None:
        rng = np.random.default_rng([seed, EMPTY_STREAM])
        self.name = f"virtual-room-{seed}"
        self.floor = Floor(SIZE)
        self.antenna = Antenna.design(rng)
        self._scatterers = rng.uniform(0, SIZE, (SCATTERERS, 2))
        self._scatter_gain = 10 ** rng.uniform(*SCATTER_GAIN_BELS, SCATTERERS)
        # The mirror images of the room, each as its number of reflections along x and along y.
        # There are two reflections at most, and the room itself, for the direct path, comes first.
        self._images = np.array(
            sorted(
                (image for image in product(range(-2, 3), repeat=2) if sum(map(abs, image)) <= 2),
                key=any,
            )
        )
        self._wall_gain = 10 ** (
            -np.abs(self._images).sum(axis=1)
            * rng.uniform(*REFLECTION_LOSS_BELS, len(self._images))
        )
        self.router_xy, inward = places_on_walls(SIZE, routers, rng)
        yaws = inward + rng.normal(0, ROUTER_AIM_SIGMA, routers)
        self.routers = [
            Router(f"ap{number + 1}", xy, 0.0, yaws[number], self.antenna)
            for number, xy in enumerate(self.router_xy)
        ]
        if day:
            rng = np.random.default_rng([seed, DAY_STREAM, day])
            shifts = rng.normal(0, SCATTERER_SHIFT_SIGMA, (SCATTERERS, 2))
            self._scatterers = np.clip(self._scatterers + shifts, 0, SIZE)
            self.antenna, self.routers = drift(self.antenna, self.routers, rng)

    def snr(self, router: Router, poses: Poses, people: Floats, sender: Sender) -> Singles:
        """(n, sectors) in dB: equation 31, for a robot at `poses` and (people, n, 2) bodies."""
        here = router.xy
        mirror = np.where(self._images % 2, -1.0, 1.0)
        images = mirror * here + (self._images + self._images % 2) * SIZE
        leaving = np.concatenate([images, self._scatterers]) - poses.xy[:, None]
        walls, scattered = leaving[:, : len(images)], self._scatterers - here
        arriving = np.concatenate(
            [-mirror * walls, np.broadcast_to(scattered, (len(poses), SCATTERERS, 2))], axis=1
        )
        length = np.hypot(leaving[..., 0], leaving[..., 1])
        length[:, len(images) :] += np.hypot(*scattered.T)
        power = SNR_AT_ONE_METRE * np.r_[self._wall_gain, self._scatter_gain] / length**2
        blocked, _ = body_loss_db(poses.xy.T, here[:, None], people.transpose(2, 0, 1))
        power[:, 0] *= from_db(-blocked.sum(axis=0))
        ends = [
            (self.antenna, np.arctan2(leaving[..., 1], leaving[..., 0]) - poses.yaw[:, None]),
            (router.antenna, np.arctan2(arriving[..., 1], arriving[..., 0]) - router.yaw),
        ]
        (sending, departure), (listening, arrival) = ends if sender == "station" else ends[::-1]
        received = (power * listening.level_listening[bearing_index(arrival)]).astype(np.float32)
        total = (received[:, None] @ sending.level_sending[bearing_index(departure)])[:, 0]
        return np.asarray(10 * np.log10(total), dtype=np.float32)


def places_on_walls(size: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Places for routers, and from each the direction of the middle of the room."""
    # Golden-angle steps spread any number of routers around the walls.
    around = rng.uniform(0, 2 * np.pi) + GOLDEN_ANGLE * np.arange(count)
    outward = np.column_stack([np.cos(around), np.sin(around)])
    reach = ((size / 2 - ROUTER_WALL_DISTANCE) / np.abs(outward)).min(axis=1, keepdims=True)
    return size / 2 + reach * outward, around + np.pi


def drift(
    antenna: Antenna, routers: list[Router], rng: np.random.Generator
) -> tuple[Antenna, list[Router]]:
    """The robots' antenna and the routers, with the gains of another day."""
    return antenna.drifted(rng), [
        replace(router, antenna=router.antenna.drifted(rng)) for router in routers
    ]
