"""Made-up driving of every kind that a wheeled robot can do, whatever it did in training."""

import numpy as np
from numpy.random import Generator

from beamtrack_collector.records import Floats

MANOEUVRES = np.array(
    [
        # forward, turning, mean seconds, share
        (0, 0, 8, 0.2),
        (1, 0, 6, 0.3),
        (-1, 0, 5, 0.12),
        (0, 1, 4, 0.23),
        (1, 0.6, 3, 0.12),
        (-1, 0.6, 3, 0.03),
    ]
)
"""Standing, driving, reversing, spinning, and arcs in both directions."""
PACES = (0.25, 1.8)
"""The slowest and the quickest, against the usual."""
RESPONSE_SECONDS = 0.3
"""How long a robot takes to reach a new velocity."""


def manoeuvres(count: int, step: float, speed: float, spin: float, rng: Generator) -> Floats:
    """(count, 2) Forward and turning velocities, `step` seconds apart, about the usual ones."""
    moves = int(count * step) + 2  # each lasts at least a second
    forward, turning, seconds, _ = rng.choice(MANOEUVRES, moves, p=MANOEUVRES[:, -1]).T
    sides = rng.choice([-1, 1], moves)
    wanted = np.column_stack([forward * speed, turning * sides * spin]) * rng.uniform(
        *PACES, (moves, 2)
    )
    ends = np.cumsum(1 + rng.exponential(seconds - 1))
    kept = np.exp(-step / RESPONSE_SECONDS)
    targets = wanted[np.searchsorted(ends, np.arange(count) * step)]
    response = (1 - kept) * kept ** np.arange(8 * RESPONSE_SECONDS / step)
    return np.column_stack([np.convolve(column, response)[:count] for column in targets.T])
