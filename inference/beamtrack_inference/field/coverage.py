"""Where training went, and in which directions it saw the patterns. A field knows only those."""

from math import tau

import numpy as np
from scipy.ndimage import gaussian_filter

from beamtrack_collector.records import Singles
from beamtrack_inference.field.interface import YAW
from beamtrack_inference.field.samples import Samples
from beamtrack_inference.field.tracing import Tables

FAMILIAR_SWEEPS = 3
"""So many in a cell halve its novelty."""
ELEVATIONS, AZIMUTHS, SEEN_SWEEPS = 8, 72, 1.0
"""The cells of a pattern, and how many sweeps in one make it a quarter as unseen."""


def novelty_of(parts: list[Samples], bounds: Singles, shape: tuple[int, ...]) -> Singles:
    """(ends, columns, rows) As `Tables.novelty` has it."""
    half_cell = np.ptp(bounds, axis=0) / np.subtract(shape, 1) / 2
    edges = (bounds + np.outer([-1, 1], half_cell)).T
    counts = [np.histogramdd(part.pose[:, :YAW], shape, edges.tolist())[0] for part in parts]
    near = gaussian_filter(np.array(counts), (0, 0.6, 0.6))
    return np.asarray(1 / (1 + near / FAMILIAR_SWEEPS), dtype=np.float32)


def unseen_of(parts: list[Samples], tables: Tables) -> Singles:
    """As `Tables.unseen` has it, from each end's sweeps."""
    counts = np.zeros((len(tables.patterns), ELEVATIONS, AZIMUTHS))
    for end, part in enumerate(parts):
        (x, y, height), (sense, turn) = tables.sources[end, 0], tables.turns[end, 0]
        towards = complex(x, y) - part.pose[:, :YAW] @ [1, 1j]
        azimuth = sense * np.angle(towards) + turn - part.pose[:, YAW] * ~tables.router_sends[end]
        rise = height / np.hypot(abs(towards), height + 1e-6)
        cells = np.rint([rise * (ELEVATIONS - 1), azimuth * AZIMUTHS / tau]).astype(int)
        np.add.at(counts[tables.pattern_of[end]], (cells[0], cells[1] % AZIMUTHS), 1)
    near = gaussian_filter(counts, (0, 0.8, 0.7), mode=("nearest", "nearest", "wrap"))
    return np.asarray(1 / (1 + near / SEEN_SWEEPS) ** 2, dtype=np.float32)
