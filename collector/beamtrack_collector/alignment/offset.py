"""How far a robot's clock is ahead of the collector's, judged from the data alone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf

import numpy as np

from beamtrack_collector.alignment.pairs import alike_pairs, sample_blocks
from beamtrack_collector.alignment.refinement import Fit, refine
from beamtrack_collector.alignment.search import Peak, search
from beamtrack_collector.records import Poses, Sweeps

ReadSweeps = Callable[[float, float], Iterable[Sweeps]]
"""A station's sweeps from one time to another, in order."""

MAX_ERROR = 0.5
"""Seconds. A vaguer estimate is not used to label sweeps."""
MIN_ERROR = 0.05
TOLERANCE = 0.2
"""A smaller shift is let pass: a sweep's own time may be this far off."""
QUERIES = (400, 2000)
"""Sweeps of one block of time that look for their like: fewer when there are many blocks."""


@dataclass(frozen=True)
class Estimate:
    """What the data say of the offset, and of the one that was given."""

    offset: float | None = None
    """None if no offset stands out from the others."""
    error: float = inf
    """The truth is within this many seconds, about 19 times in 20."""
    contradicts: bool = False
    """The given offset is wrong beyond doubt."""
    doubt: str = "the robot moves too little or comes back to too few places"

    @property
    def usable(self) -> bool:
        return self.error <= MAX_ERROR

    def __str__(self) -> str:
        if self.offset is None:
            return f"the clock offset cannot be told from the data, since {self.doubt}"
        return f"the data put the robot's clock {self.offset:+z.2f} s ± {self.error:.2f} s ahead"


def estimate_offset(
    read: ReadSweeps, heard: tuple[float, float], poses: Poses, given: float = 0.0
) -> Estimate:
    """`heard` runs from the first sweep to the last; `poses` are on the robot's clock."""
    block = float(np.ptp(poses.time)) + 60
    length = max(heard[1] - heard[0], 1)
    queries = int(np.clip(20 * QUERIES[1] * block / length, *QUERIES))
    # Pairs count only if the poses cover both ends, so they are sought in blocks as long as the
    # poses. In a longer recording, a second series of blocks bridges the cuts of the first.
    starts = [heard[0], heard[0] + block / 2] if length > block else [heard[0]]
    blocks = (each for start in starts for each in sample_blocks(read(start, inf), block))
    peak = search(alike_pairs(blocks, queries), poses, given)
    if peak is None:
        return Estimate()
    if not _stands_out(peak):
        # Which lap is right may be open while the given offset plainly fits none of them.
        wrong = peak.score > 0.15 and peak.given_lead > 6 and peak.given_share < 0.5
        doubt = (
            "several offsets fit about equally well: the route repeats too exactly "
            "or too little, or these poses are not of this drive"
        )
        return Estimate(contradicts=bool(wrong), doubt=doubt)
    start, end = poses.time[[0, -1]] - peak.offset
    sweeps = next(sample_blocks(read(start, end), inf))
    fit = refine(sweeps, poses, peak.offset, peak.half_width)
    # Where the robot is fast or its drives are short, the coarse peak is the sharper of the two.
    if fit is None or fit.error > peak.half_width / 5:
        fit = Fit(peak.offset, peak.half_width / 5, peak.half_width / 5)
    error = max(fit.error, MIN_ERROR)
    shift = fit.offset - given
    # A receiver too coarse to show a second of motion in one sweep (Bluetooth, Wi-Fi scans) may
    # average over as long, and so lag its poses. That is no fault of a clock.
    limit = TOLERANCE + 2 * error + max(fit.resolution - 1, 0)
    both_agree = (peak.offset - given) * shift > shift**2 / 3
    return Estimate(fit.offset, error, bool(abs(shift) > limit and both_agree))


def _stands_out(peak: Peak) -> bool:
    """Unrelated poses and sweeps give leads of about one standard error, and shares over a half."""
    return peak.rival_lead >= 6 or (peak.rival_lead >= 2 and peak.rival_share <= 0.5)
