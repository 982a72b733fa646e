"""How far a robot's clock is ahead of the collector's, judged from the data alone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf

import numpy as np

from beamtrack_collector.alignment.pairs import sample_blocks, similar_pairs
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
MIN_QUERIES, MAX_QUERIES = 400, 2000
"""How many sweeps of one block of time are matched with similar ones."""
FULL_BLOCKS = 20
"""With more blocks than this, each gets fewer queries."""
BLOCK_MARGIN_SECONDS = 60
DECISIVE_LEAD, SLIGHT_LEAD = 6, 2
"""In standard errors. Between unrelated poses and sweeps, the best offset leads by about one."""
WEAK_SHARE = 0.5
"""Of the best score. Between unrelated poses and sweeps, the runner-up scores more than this."""
MIN_SCORE = 0.15
"""A lower peak is too faint to rule out the given offset."""
HALF_WIDTHS_PER_ERROR = 5
"""The coarse search is taken to be exact within a fifth of its peak's half width."""
PROMPT_RESOLUTION = 1
"""Seconds of motion. A receiver that resolves this much is allowed no lag."""


@dataclass(frozen=True)
class Estimate:
    """What the data say of the offset, and of the one that was given."""

    offset: float | None = None
    """None if no offset stands out from the others."""
    error: float = inf
    """The truth is within this many seconds, about 19 times in 20."""
    contradicts_given: bool = False
    """The given offset is wrong beyond doubt."""
    reason: str = "the robot moves too little or comes back to too few places"
    """Why there is no offset, if there is none."""

    @property
    def usable(self) -> bool:
        return self.error <= MAX_ERROR

    def __str__(self) -> str:
        if self.offset is None:
            return f"the clock offset cannot be told from the data, since {self.reason}"
        return f"the data put the robot's clock {self.offset:+z.2f} s ± {self.error:.2f} s ahead"


def estimate_offset(
    read: ReadSweeps, span: tuple[float, float], poses: Poses, given: float = 0.0
) -> Estimate:
    """`span` runs from the first sweep to the last; `poses` are on the robot's clock."""
    block = float(np.ptp(poses.time)) + BLOCK_MARGIN_SECONDS
    length = max(span[1] - span[0], 1)
    queries = int(np.clip(FULL_BLOCKS * MAX_QUERIES * block / length, MIN_QUERIES, MAX_QUERIES))
    # Pairs count only if the poses cover both ends, so they are sought in blocks as long as the
    # poses. In a longer recording, a second series of blocks bridges the cuts of the first.
    starts = [span[0], span[0] + block / 2] if length > block else [span[0]]
    blocks = (each for start in starts for each in sample_blocks(read(start, inf), block))
    peak = search(similar_pairs(blocks, queries), poses, given)
    if peak is None:
        return Estimate()
    if not _stands_out(peak):
        # Several laps may fit equally well while the given offset plainly fits none of them.
        wrong = (
            peak.score > MIN_SCORE
            and peak.given_lead > DECISIVE_LEAD
            and peak.given_share < WEAK_SHARE
        )
        reason = (
            "several offsets fit about equally well: the route repeats too exactly "
            "or too little, or these poses are not of this drive"
        )
        return Estimate(contradicts_given=bool(wrong), reason=reason)
    start, end = poses.time[[0, -1]] - peak.offset
    sweeps = next(sample_blocks(read(start, end), inf))
    fit = refine(sweeps, poses, peak.offset, peak.half_width)
    # Where the robot is fast or its drives are short, the coarse peak is the sharper of the two.
    coarse_error = peak.half_width / HALF_WIDTHS_PER_ERROR
    if fit is None or fit.error > coarse_error:
        fit = Fit(peak.offset, coarse_error, resolution=coarse_error)
    error = max(fit.error, MIN_ERROR)
    shift = fit.offset - given
    # A receiver too coarse to show a second of motion in one sweep (Bluetooth, Wi-Fi scans) may
    # average over as long, and so lag its poses. That is no fault of a clock.
    limit = TOLERANCE + 2 * error + max(fit.resolution - PROMPT_RESOLUTION, 0)
    # The coarse search must point the same way, and at least a third as far.
    both_agree = (peak.offset - given) * shift > shift**2 / 3
    return Estimate(fit.offset, error, bool(abs(shift) > limit and both_agree))


def _stands_out(peak: Peak) -> bool:
    return peak.runner_up_lead >= DECISIVE_LEAD or (
        peak.runner_up_lead >= SLIGHT_LEAD and peak.runner_up_share <= WEAK_SHARE
    )
