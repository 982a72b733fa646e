"""What a human body takes from a path that passes it."""

import numpy as np

from beamtrack_collector.lab.antenna import Reals

BODY_RADIUS, BODY_HEIGHT = 0.3, 1.75
BODY_LOSS_DB = 15.0


def body_loss_db(start: Reals, end: Reals, person: Reals) -> tuple[Reals, Reals]:
    """The loss as seen from above, and the share of the line at which it comes nearest.

    The first axis of each argument begins with x and y.
    """
    path_x, path_y = end[:2] - start[:2]
    x, y = person[0] - start[0], person[1] - start[1]
    along = np.clip((x * path_x + y * path_y) / (path_x**2 + path_y**2 + 1e-20), 0, 1)
    miss = ((x - along * path_x) ** 2 + (y - along * path_y) ** 2) / BODY_RADIUS**2
    # The cap changes nothing that can be seen, and keeps clear of slow subnormal numbers.
    return BODY_LOSS_DB * np.exp(-np.minimum(miss**2, 50)), along
