"""Which stretches of long recordings a training reads, so that its memory is bounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, nextafter
from pathlib import Path

import numpy as np

from beamtrack_collector.recording import Recording
from beamtrack_collector.records import PoseKind, Poses, Sweeps

MAX_SWEEPS, MAX_SNRS = 150_000, 15_000_000
"""Nine hours under three routers. No model's training has the steps to learn from more."""
BLOCK_SECONDS = 300.0

Stretch = tuple[float, float]
Plan = dict[tuple[Path, str], list[Stretch]]
"""For each recording and station. One that it lacks is read whole."""


def plan(paths: Sequence[Path], station: str | None) -> tuple[Plan, list[str]]:
    """Evenly spaced blocks of the labelled time, if there are too many sweeps. And a note."""
    total, most = 0, MAX_SWEEPS
    for path in paths:
        with Recording(path) as recording:
            total += sum(link[-1] for link in recording.link_counts())
            most = min(most, MAX_SNRS // max(len(recording.sectors), 1))
    if total <= most:
        return {}, []
    blocks = [(path, *block) for path in paths for block in _labelled_blocks(path, station)]
    counts = np.array([block[-1] for block in blocks])
    if counts.sum() <= most:
        kept = range(len(blocks))
    else:
        count = max(len(blocks) * most // counts.sum(), 1)
        kept = range(0, len(blocks), -(-len(blocks) // count))
    chosen: Plan = {(path, name): [] for path, name, _, _ in blocks}
    for path, name, start, _ in (blocks[index] for index in kept):
        chosen[path, name].append((start, nextafter(start + BLOCK_SECONDS, -inf)))
    note = (
        f"learning from {counts[kept].sum():,} of {counts.sum():,} labelled sweeps, "
        f"in evenly spaced stretches of {BLOCK_SECONDS:g} s"
    )
    return chosen, [note] * (len(kept) < len(blocks))


def _labelled_blocks(path: Path, station: str | None) -> list[tuple[str, float, int]]:
    with Recording(path) as recording:
        return [
            (name, start, count)
            for name in (recording.stations if station is None else [recording.station(station)])
            for start, count in recording.sweep_counts(name, BLOCK_SECONDS)
            if len(recording.poses(name, start, start + BLOCK_SECONDS))
        ]


@dataclass(frozen=True)
class Portion:
    """Some stretches of one station's data."""

    recording: Recording
    station: str
    stretches: Sequence[Stretch]

    def sweeps(self) -> Sweeps:
        read = self.recording.sweeps
        return Sweeps.concatenate([read(self.station, *stretch) for stretch in self.stretches])

    def poses(self, kind: PoseKind) -> Poses:
        parts = [self.recording.poses_of(kind, self.station, *each) for each in self.stretches]
        return Poses.from_rows(np.concatenate([part.rows() for part in parts]), parts[0].frame)
