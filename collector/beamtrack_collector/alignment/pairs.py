"""Pairs of sweeps that look alike although they were heard well apart: revisits of a pose."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from beamtrack_collector.records import Flags, Floats, Singles, Sweeps

MIN_SECONDS_APART = 20.0
"""Closer sweeps are alike because the robot has hardly moved, which says nothing of the clocks."""
MAX_SWEEPS = 8000
"""The most that are kept of one block, chosen at random."""
NEIGHBOURS = 2
MAX_USES = 4
"""The most pairs that one neighbour joins. An average sweep is near many, and would dominate."""
QUERIES_AT_ONCE = 256
MISSED_PENALTY = 0.2
"""A sector that only one of two sweeps heard differs by this share of the SNRs' variance."""
COMMON_GAIN_SHARE = 0.9
"""The share of a difference common to all sectors that is put down to blockage, and ignored."""


@dataclass(frozen=True)
class Pairs:
    """n pairs, in the order of their earlier sweeps."""

    times: Floats
    """(n, 2) Of the earlier and the later sweep."""
    with_heading: Flags
    """(n,) Whether the headings should be alike too. A router's sweeps tell only the place."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Flags) -> Self:
        return type(self)(self.times[rows], self.with_heading[rows])


def similar_pairs(blocks: Iterable[Sweeps], queries: int) -> Pairs:
    """From `queries` sweeps of each block."""
    found = [np.empty((0, 3))]
    for block in blocks:
        for link in block.by_link():
            times = np.sort(_neighbours(link.time, link.snr, queries * len(link) // len(block)))
            found.append(np.column_stack([times, np.full(len(times), link.sender[0] == "station")]))
    distinct = np.unique(np.concatenate(found), axis=0)
    return Pairs(distinct[:, :2], distinct[:, 2].astype(bool))


def sample_blocks(chunks: Iterable[Sweeps], seconds: float) -> Iterator[Sweeps]:
    """A sample, in random order, of the well-dated sweeps of each stretch of `seconds`."""
    random = np.random.default_rng(0)
    block, ranks, end = Sweeps.empty(), np.empty(0), -np.inf
    for chunk in chunks:
        chunk = chunk[chunk.well_dated]
        while len(chunk):
            if chunk.time[0] > end:
                if len(block):
                    yield block
                block, ranks, end = Sweeps.empty(), np.empty(0), chunk.time[0] + seconds
            cut = np.searchsorted(chunk.time, end, "right")
            ranks = np.append(ranks, random.random(cut))
            kept = np.argsort(ranks)[:MAX_SWEEPS]
            block, ranks = Sweeps.concatenate([block, chunk[:cut]])[kept], ranks[kept]
            chunk = chunk[cut:]
    yield block


def _neighbours(time: Floats, snr: Singles, queries: int) -> Floats:
    """Pair each of the first `queries` sweeps with its nearest neighbours."""
    heard = (~np.isnan(snr)).astype(np.float32)
    level = np.nan_to_num(snr)
    level = (level - level.sum(axis=0) / np.maximum(heard.sum(axis=0), 1)) * heard
    variance = float((level**2).sum() / max(heard.sum(), 1))
    if len(time) <= NEIGHBOURS or not variance:
        return np.empty((0, 2))
    # The distance is the mean square difference over the sectors that either sweep heard.
    # Expanding (a - b)^2 turns its sum, for all pairs at once, into the product `left @ right`.
    missed = MISSED_PENALTY * variance
    count = heard.sum(axis=1)
    left = np.hstack([level**2 - 2 * missed * heard, heard, -2 * level])
    right = np.hstack([heard, level**2, level]).T
    seconds = (time - time.min()).astype(np.float32)
    found = [np.empty((0, 3))]
    for first in range(0, min(queries, len(time)), QUERIES_AT_ONCE):
        rows = np.arange(first, min(first + QUERIES_AT_ONCE, queries, len(time)))
        heard_sum = count[rows, None] + count
        distance = left[rows] @ right + missed * heard_sum
        both = heard[rows] @ heard.T
        summed_difference = level[rows] @ heard.T - heard[rows] @ level.T
        distance -= COMMON_GAIN_SHARE * summed_difference**2 / np.maximum(both, 1)
        distance /= np.maximum(heard_sum - both, 1)
        distance[np.abs(seconds[rows, None] - seconds) < MIN_SECONDS_APART] = np.inf
        for _ in range(NEIGHBOURS):
            nearest = distance.argmin(axis=1)
            found.append(np.column_stack([rows, nearest, distance[rows - first, nearest]]))
            distance[rows - first, nearest] = np.inf
    query, neighbour, distance = np.concatenate(found).T
    # Sort by neighbour and then by distance, so that each neighbour keeps its closest pairs.
    order = np.lexsort((distance, neighbour))
    order = order[np.isfinite(distance[order])]
    rows, nearest = query[order].astype(np.int64), neighbour[order].astype(np.int64)
    kept = np.arange(len(nearest)) - np.searchsorted(nearest, nearest) < MAX_USES
    return np.column_stack([time[rows[kept]], time[nearest[kept]]])
