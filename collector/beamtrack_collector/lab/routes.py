"""Where robots and people go, and in what manner."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from beamtrack_collector.lab.floor import Floor
from beamtrack_collector.records import Flags, Floats

Route = Literal["loop", "reversed", "roam", "awkward"]

GOALS_AT_ONCE = 256
CORNER_SIGMA = 0.03
"""Metres by which a lap misses each corner."""
# Awkward habits come round every so many legs, so that any ten minutes hold them all.
BACKWARD_LEGS, SPIN_LEGS, PARKING_LEGS = slice(1, None, 3), slice(2, None, 7), slice(8, None, 25)
SPINS = (-2, -1, 1, 2)
"""Whole turns, anticlockwise."""
PARKING_SECONDS = (90.0, 240.0)


@dataclass(frozen=True, slots=True)
class Gait:
    speed: tuple[float, float]
    turn_rate: tuple[float, float]
    """The ranges from which these are drawn for each leg, in metres and radians a second."""
    mean_rest: float
    """Seconds after each leg."""


DRIVING = Gait(speed=(0.28, 0.4), turn_rate=(0.7, 1.0), mean_rest=0.4)
AWKWARD = Gait(speed=(0.08, 0.65), turn_rate=(0.3, 1.8), mean_rest=1.0)
WALKING = Gait(speed=(0.7, 1.4), turn_rate=(2.0, 4.0), mean_rest=5.0)


def draw_goals(route: Route, floor: Floor, corner: int, rng: np.random.Generator) -> Floats:
    """The next goals. Laps go on from `corner`, and end there."""
    if route in ("roam", "awkward"):
        return floor.random_goals(rng, GOALS_AT_ONCE)
    onward = (-1 if route == "reversed" else 1) * (1 + np.arange(GOALS_AT_ONCE))
    corners = floor.loop[(corner + onward) % len(floor.loop)]
    return np.asarray(corners + rng.normal(0, CORNER_SIGMA, corners.shape), dtype=np.float64)


def first_heading(route: Route, corner: int) -> float:
    """That of a lap which has just reached the corner."""
    return (corner + (2 if route == "reversed" else -1)) * np.pi / 2


def habits(route: Route, legs: int, rng: np.random.Generator) -> tuple[Flags, Floats, Floats]:
    """For each leg: whether it is driven backward, the spin before it, and the wait after it."""
    backward, spin, wait = np.zeros(legs, bool), np.zeros(legs), np.zeros(legs)
    if route == "awkward":
        backward[BACKWARD_LEGS] = True
        spin[SPIN_LEGS] = 2 * np.pi * rng.choice(SPINS, legs)[SPIN_LEGS]
        wait[PARKING_LEGS] = rng.uniform(*PARKING_SECONDS, legs)[PARKING_LEGS]
    return backward, spin, wait
