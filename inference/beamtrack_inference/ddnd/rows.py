"""What both estimators do with the rows of a graph."""

import numpy as np

from beamtrack_collector.records import Floats, Singles

WINDOWS_AT_ONCE = 64
"""More would take memory and gain no speed."""


def interpolate(times: Floats, nodes: Floats, rows: Floats | Singles) -> Floats:
    """Linearly between the nodes, and held beyond them."""
    return np.column_stack([np.interp(times, nodes, column) for column in rows.T])
