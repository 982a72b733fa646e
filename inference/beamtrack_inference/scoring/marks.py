"""A few of a model's training sweeps, by which `evaluate` knows a recording that it learnt from.

A mark is a sweep's time and a checksum of its SNRs. It survives a cut, a merge or an export, which
a digest of the file would not. Times alone would not do: many tables begin at the same time.
"""

from collections.abc import Sequence
from zlib import crc32

import numpy as np

from beamtrack_collector.records import Singles
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.core.model import Card
from beamtrack_inference.core.observations import Observations

MARKS = "marks"
"""The key in a card's `training`."""
MAX_MARKS, LEAST_SPACING = 500, 10
"""The spacing is in sweeps."""
TOLERANCE_SECONDS = 1e-3


def marks_of(segments: Sequence[Segment]) -> str:
    """Evenly spaced, as `TIME:CHECKSUM` with spaces between."""
    spacing = max(sum(len(segment.sweeps) for segment in segments) // MAX_MARKS, LEAST_SPACING)
    marks: list[str] = []
    first = spacing // 2
    for segment in segments:
        chosen = segment.sweeps[first::spacing]
        marks += map("{:.3f}:{}".format, chosen.time, map(_checksum, chosen.snr))
        first = (first - len(segment.sweeps)) % spacing
    return " ".join(marks)


def marked_times(card: Card, sweeps: Observations) -> list[float]:
    """The times of those of the sweeps that the card has marked."""
    found = []
    for mark in card.training.get(MARKS, "").split():
        stamp, _, checksum = mark.partition(":")
        near = sweeps.between(float(stamp) - TOLERANCE_SECONDS, float(stamp) + TOLERANCE_SECONDS)
        if checksum in map(_checksum, near.snr):
            found.append(float(stamp))
    return found


def _checksum(snr: Singles) -> str:
    # NaN has many bit patterns.
    return f"{crc32(np.nan_to_num(snr, nan=-np.inf).astype('<f4').tobytes()):08x}"
