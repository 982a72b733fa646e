"""What the filters of all stations share."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from beamtrack_collector.records import Singles
from beamtrack_inference.core.observations import Inputs
from beamtrack_inference.field.interface import FADING, Field, Sweep
from beamtrack_inference.models.tracker.motion import Library
from beamtrack_inference.models.tracker.particles import POSE
from beamtrack_inference.models.tracker.tuning import Tuning
from beamtrack_inference.models.tracker.wheels import Wheels

PROBES, FAR_PROBES, PROBE_SETS = 64, 16, 64
PROBE_RADII, PROBE_RADIANS = 1.5, 0.2
"""How far the other probes lie from the station."""


@dataclass(frozen=True, eq=False)
class Setup:
    inputs: Inputs
    field: Field
    library: Library
    wheels: Wheels | None
    """None without a heading, which odometry needs."""
    top_speed: float
    free: Tuning
    driven: Tuning
    """The settings without odometry, and with it."""
    seed: int

    @cached_property
    def probes(self) -> Singles:
        """(sets, 3 + FADING, PROBES) The first FAR_PROBES of a set are poses, the rest offsets."""
        rng, count = np.random.default_rng(self.seed), PROBE_SETS * FAR_PROBES
        metres = PROBE_RADII * self.free.radius
        sizes = np.array([[metres], [metres], [PROBE_RADIANS * bool(self.wheels)]])
        probes = np.zeros((PROBE_SETS, 3 + FADING, PROBES))
        probes[:, POSE] = rng.standard_normal((PROBE_SETS, 3, PROBES)) * sizes
        far = self.library.anywhere(count, 0, rng)[POSE].reshape(3, PROBE_SETS, -1)
        probes[:, POSE, :FAR_PROBES] = far.swapaxes(0, 1)
        return np.asarray(probes, dtype=np.float32)

    @cached_property
    def swaps(self) -> list[tuple[int, ...]]:
        """The pairs of routers that could have been mistaken for each other."""
        kinds = [
            {c[1:] for c in self.inputs.channels if c.router == name}
            for name in self.inputs.routers
        ]
        return [(a, b) for a, b in combinations(range(len(kinds)), 2) if kinds[a] == kinds[b]]

    def as_meant(self, sweep: Sweep, swapped: tuple[int, ...]) -> Sweep:
        """The sweep under the name that its router had in training."""
        router, channels = self.inputs.router_of[sweep.channel], self.inputs.channels
        if router not in swapped:
            return sweep
        other = self.inputs.routers[sum(swapped) - router]
        return sweep._replace(
            channel=channels.index(channels[sweep.channel]._replace(router=other))
        )
