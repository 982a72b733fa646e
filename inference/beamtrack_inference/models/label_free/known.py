"""Lay a trajectory of the right shape onto known places: points of the drive, and routers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Floats, Poses
from beamtrack_inference.models.label_free.anchors import Complexes, as_complex

LEAST_SPAN = 1.0
"""Metres between known places, without which they fix no direction."""
MOST_STRETCH = 1.2
"""Odometry is never so far off in its distances."""
OUTLIER_METRES, OUTLIER_FACTOR = 1.0, 5.0
"""A known place is wrong if the others miss it by so much, and so many times their own misses."""


@dataclass(frozen=True, eq=False)
class Known:
    times: Floats
    """Of the anchors, on the keyframes' timeline."""
    routers: list[str]
    places: Complexes
    """Of the anchors, and then of the routers."""
    names: list[str]

    @classmethod
    def of(cls, anchors: Poses, times: Floats, routers: Mapping[str, tuple[float, float]]) -> Self:
        places = as_complex(np.vstack([anchors.xy, *routers.values()]))
        if routers and np.abs(places - places[:, None]).max() < LEAST_SPAN:
            raise BeamtrackError(
                f"give at least two known places, of routers or anchors, {LEAST_SPAN:g} m apart"
            )
        names = [f"the anchor at time {time:.1f}" for time in anchors.time]
        return cls(times, list(routers), places, names + [f"the router {r}" for r in routers])

    def misses(self, found: Complexes) -> Floats:
        """How far each lies from where the others alone put it. Refuses a plain mistake."""
        count, stretch = len(found), abs(similarity(found, self.places)[0])
        misses, others = np.zeros((2, count))
        for left_out in range(count * (count > 2)):
            kept = np.arange(count) != left_out
            factor, shift = similarity(found[kept], self.places[kept])
            each = np.abs(factor * found + shift - self.places)
            misses[left_out], others[left_out] = each[left_out], each[kept].mean()
        worst = others.argmin()
        if count > 3 and misses[worst] > max(OUTLIER_METRES, OUTLIER_FACTOR * others[worst]):
            raise BeamtrackError(
                f"{self.names[worst]} is {misses[worst]:.1f} m from where the others put it; "
                "correct its x and y or remove it"
            )
        if not 1 / MOST_STRETCH < stretch < MOST_STRETCH:
            raise BeamtrackError(
                f"the known places lie {stretch:.2f} times as far apart as the odometry has them; "
                "check that they are right, in metres, and that y is to the left of x"
            )
        return misses if count > 2 else np.abs((stretch - 1) * (found - found.mean()))


def similarity(found: Complexes, known: Complexes) -> tuple[complex, complex]:
    """The factor, which turns and stretches, and the shift that best take the one to the other."""
    centred = found - found.mean()
    factor = np.vdot(centred, known - known.mean()) / (np.vdot(centred, centred) + 1e-12)
    return complex(factor), complex(known.mean() - factor * found.mean())
