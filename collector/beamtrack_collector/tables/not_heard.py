"""Numbers that a table of sweeps has in place of an empty cell, such as 100 or -200."""

from pathlib import Path

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Singles

MIN_LEVELS = 8
"""With fewer different levels, none can be called odd."""
MIN_DISTANCE = 20.0
"""dB. A level that recurs this far beyond all others was not measured."""
MIN_REPEATS = 3
MIN_SHARE, MIN_EXCESS = 0.1, 5
"""Nor was a round level that fills this share of the cells, so many times more than any other."""
MAX_CELLS = 50_000


def refuse_stand_in(path: Path, snr: Singles) -> None:
    cells = snr[:: snr.size // MAX_CELLS + 1]
    levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    if len(levels) < MIN_LEVELS:
        return
    suspects = [
        end
        for end, inner in ((0, 1), (-1, -2))
        if abs(levels[end] - levels[inner]) >= MIN_DISTANCE and counts[end] >= MIN_REPEATS
    ]
    second, commonest = np.argsort(counts)[-2:]
    # A table that has empty cells marks its missed sectors that way.
    full, is_round = counts.sum() == cells.size, levels[commonest] % 10 == 0
    usual = max(MIN_SHARE * cells.size, MIN_EXCESS * counts[second])
    if full and is_round and counts[commonest] >= usual:
        suspects.append(commonest)
    if suspects:
        level, share = levels[suspects[0]], counts[suspects[0]] / cells.size
        raise BeamtrackError(
            f"{path}: {share:.0%} of the cells hold {level:g}, unlike the other levels; pass "
            f"--not-heard {level:g} if it stands for a missed sector, or else --not-heard none"
        )
