"""A rectangular room with routers on its walls, and the SNRs that they measure in it."""

from itertools import product

import numpy as np

from beamtrack_collector.lab.antenna import bearing_index, receive_pattern, transmit_patterns
from beamtrack_collector.records import Floats, Poses, Singles

SIZE = np.array([8.0, 6.0])
"""Metres. The map's origin is a corner."""
SCATTERERS = 4
SNR_AT_ONE_METRE = 10**2.7
"""Between antennas of unit gain: P / sigma^2 in equation 31 of the DDND paper."""
SCATTER_GAIN_BELS = (-1.6, -1.0)
REFLECTION_LOSS_BELS = (0.7, 1.2)
"""The ranges from which these are drawn for each scatterer and each path. A bel is 10 dB."""
GOLDEN_ANGLE = 2.39996
ROUTER_WALL_DISTANCE = 0.3
ROUTER_AIM_SIGMA = 0.2
"""Radians by which a router misses the middle of the room."""
BODY_RADIUS = 0.3
BODY_LOSS_DB = 15.0


class Room:
    """All that stays the same from one drive to the next. More routers leave the first in place."""

    def __init__(self, seed: int, routers: int) -> None:
        rng = np.random.default_rng([seed, 0])
        self.name = f"virtual-room-{seed}"
        self._transmit = transmit_patterns(rng)
        self._receive = receive_pattern(rng)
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
        # Golden-angle steps spread any number of routers around the walls.
        around = rng.uniform(0, 2 * np.pi) + GOLDEN_ANGLE * np.arange(routers)
        outward = np.column_stack([np.cos(around), np.sin(around)])
        reach = ((SIZE / 2 - ROUTER_WALL_DISTANCE) / np.abs(outward)).min(axis=1, keepdims=True)
        self.router_xy: Floats = SIZE / 2 + reach * outward
        self.router_yaw: Floats = around + np.pi + rng.normal(0, ROUTER_AIM_SIGMA, routers)

    def snr(self, router: int, poses: Poses, person: Floats) -> Singles:
        """(n, sectors) in dB: equation 31, for a station at `poses` and a body at `person`."""
        here = self.router_xy[router]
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
        power[:, 0] *= _shadow(poses.xy, here, person)
        departure = np.arctan2(leaving[..., 1], leaving[..., 0]) - poses.yaw[:, None]
        arrival = np.arctan2(arriving[..., 1], arriving[..., 0]) - self.router_yaw[router]
        received = (power * self._receive[bearing_index(arrival)]).astype(np.float32)
        total = (received[:, None] @ self._transmit[bearing_index(departure)])[:, 0]
        return np.asarray(10 * np.log10(total), dtype=np.float32)

    def ranges(self, poses: Poses, angles: Floats) -> Floats:
        """(n, angles) distances to the walls, as a laser scanner measures them."""
        heading = poses.yaw[:, None] + angles
        ray = np.stack([np.cos(heading), np.sin(heading)], axis=-1)
        ahead = np.where(ray > 0, SIZE - poses.xy[:, None], poses.xy[:, None])
        return np.asarray((ahead / np.maximum(np.abs(ray), 1e-9)).min(axis=-1), dtype=np.float64)


def _shadow(station: Floats, router: Floats, person: Floats) -> Floats:
    """The share of the direct path's power that gets past a body."""
    path = router - station
    along = np.clip(((person - station) * path).sum(axis=1) / (path**2).sum(axis=1), 0, 1)
    miss = np.hypot(*(station + along[:, None] * path - person).T)
    return np.asarray(10 ** (-BODY_LOSS_DB / 10 * np.exp(-((miss / BODY_RADIUS) ** 4))))
