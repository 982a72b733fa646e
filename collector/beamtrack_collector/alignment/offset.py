"""How far a robot's clock is ahead of the collector's, judged from the data alone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from math import inf

import numpy as np

from beamtrack_collector.alignment.agreement import CLEAR_GAIN, SLIGHT_GAIN, Agreement, lead
from beamtrack_collector.alignment.correlation import correlate
from beamtrack_collector.alignment.course import Course
from beamtrack_collector.alignment.features import MIN_RADIUS, radius_of
from beamtrack_collector.alignment.following import REACH, follow
from beamtrack_collector.alignment.pairs import sample_blocks, similar_pairs
from beamtrack_collector.alignment.refinement import Fit, refine
from beamtrack_collector.alignment.search import Peak, search
from beamtrack_collector.alignment.steps import Step, find_step
from beamtrack_collector.records import Poses, Sweeps, pose_times
from beamtrack_collector.resampling import overlapping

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
MIN_STRETCHES = 8
"""Two minutes. On a shorter drive, chance makes some offset stand out."""
LONG_DRIVE_STRETCHES = 18
"""From here on, right labels have hardly ever predicted the sweeps worse than no labels."""
CLEAR_MARGIN, SLIGHT_MARGIN = 2.0, 1.4
SAME_PEAK = 2.0
"""Seconds within which two searches have found the same offset."""
CORRELATION_HALF_WIDTH = 2.5
UNRELATED = "these poses do not predict the sweeps at all, and seem to be of another drive"
IN_PART = (
    "no offset fits all along: the clock is erratic, a router was changed, "
    "or these poses are of another drive"
)
SEVERAL = (
    "several offsets fit about equally well: the route repeats too exactly "
    "or too little, or these poses are not of this drive"
)


@dataclass(frozen=True)
class Estimate:
    """What the data say of the offset, and of the one that was given."""

    offset: float | None = None
    """None if no offset stands out from the others."""
    error: float = inf
    """The truth is within this many seconds, about 19 times in 20."""
    contradicts_given: bool = False
    """The given offset is wrong beyond doubt."""
    reason: str = "the robot moves too little or for too short a time"
    """Why there is no offset, if there is none."""
    course: Course | None = None
    """In place of one offset, for a clock that drifted or stepped."""
    steady: bool = False
    """Whether the drive was long enough to show a drift or a step."""

    @property
    def usable(self) -> bool:
        return self.error <= MAX_ERROR

    def __str__(self) -> str:
        if self.course:
            return str(self.course)
        if self.offset is None:
            return f"the clock offset cannot be told from the data, since {self.reason}"
        return f"the data put the robot's clock {self.offset:+z.2f} s ± {self.error:.2f} s ahead"


def estimate_offset(
    read: ReadSweeps, span: tuple[float, float], poses: Poses, given: float = 0.0
) -> Estimate:
    """`span` runs from the first sweep to the last; `poses` are on the robot's clock."""
    peak = _revisits(read, span, poses, given)
    offsets = [given, peak.offset] if peak and abs(peak.offset - given) > SAME_PEAK else [given]
    if step := find_step(partial(sample, read), poses, offsets):
        return _across_step(read, span, step, given)
    return _estimate(read, poses, peak, given)


def _across_step(read: ReadSweeps, span: tuple[float, float], step: Step, given: float) -> Estimate:
    found = _estimate(read, step.mended, _revisits(read, span, step.mended, given), given)
    if found.offset is None:
        return Estimate(contradicts_given=True, reason=f"{step}, and the rest is unclear")
    return Estimate(None, found.error, True, course=step.course(found.offset))


def _estimate(read: ReadSweeps, poses: Poses, peak: Peak | None, given: float) -> Estimate:
    if peak and (_stands_out(peak) or _seconded(read, poses, peak)):
        return _near_peak(read, poses, peak, given)
    found = _without_revisits(read, poses, peak, given)
    # Several laps may fit equally well while the given offset plainly fits none of them.
    if peak and found.offset is None and found.reason == SEVERAL and not found.contradicts_given:
        plain = peak.given_lead > DECISIVE_LEAD and peak.given_share < WEAK_SHARE
        return replace(found, contradicts_given=bool(plain and peak.score > MIN_SCORE))
    return found


def sample(read: ReadSweeps, poses: Poses, offset: float) -> Sweeps:
    """Some of the sweeps that these poses cover, in random order."""
    start, end = poses.time[[0, -1]] - offset
    return next(sample_blocks(read(start, end), inf))


def _revisits(
    read: ReadSweeps, span: tuple[float, float], poses: Poses, given: float
) -> Peak | None:
    block = float(np.ptp(poses.time)) + BLOCK_MARGIN_SECONDS
    length = max(span[1] - span[0], 1)
    queries = int(np.clip(FULL_BLOCKS * MAX_QUERIES * block / length, MIN_QUERIES, MAX_QUERIES))
    # Pairs count only if the poses cover both ends, so they are sought in blocks as long as the
    # poses. In a longer recording, a second series of blocks bridges the cuts of the first.
    starts = [span[0], span[0] + block / 2] if length > block else [span[0]]
    blocks = (each for start in starts for each in sample_blocks(read(start, inf), block))
    return search(similar_pairs(blocks, queries), poses, given)


def _near_peak(read: ReadSweeps, poses: Poses, peak: Peak, given: float) -> Estimate:
    sweeps = sample(read, poses, peak.offset)
    agreement = Agreement(sweeps, poses)
    # A short drive has few revisits, which can agree by chance. It needs a second opinion.
    if (count := len(agreement.spans)) < LONG_DRIVE_STRETCHES and (
        count < MIN_STRETCHES
        or not (lead(agreement.gains(peak.offset)) > CLEAR_GAIN or _seconded(read, poses, peak))
    ):
        return _without_revisits(read, poses, peak, given)
    return _refined(sweeps, agreement, poses, peak.offset, peak.half_width, given)


def _without_revisits(read: ReadSweeps, poses: Poses, peak: Peak | None, given: float) -> Estimate:
    """Judge by how well the poses predict the sweeps, at the few offsets that are in question."""
    unknown = Estimate(reason=SEVERAL) if peak else Estimate()
    for around in [given, *([peak.offset] if peak and abs(peak.offset - given) > REACH else [])]:
        sweeps = sample(read, poses, around)
        agreement = Agreement(sweeps, poses)
        if len(agreement.spans) < MIN_STRETCHES or radius_of(poses) < MIN_RADIUS:
            unknown = Estimate() if around == given and len(sweeps) else unknown
            continue
        if (best := correlate(sweeps, poses, around)) is None:
            continue
        gains, given_gains = agreement.gains(best.offset), agreement.gains(given)
        ahead, elsewhere = lead(gains, given_gains), abs(best.offset - given) > SAME_PEAK
        if best.margin > CLEAR_MARGIN and (ahead > SLIGHT_GAIN or not elsewhere):
            return _refined(sweeps, agreement, poses, best.offset, CORRELATION_HALF_WIDTH, given)
        start = best.offset if lead(gains, agreement.gains(around)) > CLEAR_GAIN else around
        if course := follow(agreement, start):
            return _unsteady(course, sweeps, poses)
        if elsewhere and around == given:
            long = len(agreement.spans) >= LONG_DRIVE_STRETCHES
            if long and agreement.telling and lead(given_gains) < -CLEAR_GAIN:
                unknown = Estimate(contradicts_given=True, reason=UNRELATED)
            if ahead > (SLIGHT_GAIN if best.margin > SLIGHT_MARGIN else CLEAR_GAIN) and long:
                reason = (
                    f"{best.offset:+.0f} s fits better than the given one, but not clearly best"
                )
                unknown = Estimate(contradicts_given=True, reason=reason)
    return unknown


def _unsteady(course: Course, sweeps: Sweeps, poses: Poses) -> Estimate:
    """Its error is that of the offset which is left once the course has been taken out."""
    if not course.is_a_clock(poses):
        return Estimate(contradicts_given=True, reason=IN_PART)
    clock = course.clock()
    known = ~overlapping(np.column_stack([poses.time] * 2), clock.gaps)
    steadied = replace(poses, time=clock.time_of(poses.time))[known]
    steadied = steadied.at(pose_times(*steadied.time[[0, -1]]))
    steadied = steadied[~np.isnan(steadied.xy[:, 0])]
    # A map absorbs much of an offset that all its labels share, so that part is sought afresh.
    peak = search(similar_pairs([sweeps], MAX_QUERIES), steadied, 0.0)
    fit = refine(
        sweeps, steadied, peak.offset if peak and _stands_out(peak) else 0.0, CORRELATION_HALF_WIDTH
    )
    if fit is None:
        return Estimate(contradicts_given=True, reason=IN_PART)
    return Estimate(None, max(fit.error, MIN_ERROR), True, course=course.shifted(fit.offset))


def _refined(
    sweeps: Sweeps,
    agreement: Agreement,
    poses: Poses,
    coarse: float,
    half_width: float,
    given: float,
) -> Estimate:
    if course := follow(agreement, coarse):
        return _unsteady(course, sweeps, poses)
    fit = refine(sweeps, poses, coarse, half_width)
    # Where the robot is fast or its drives are short, the coarse peak is the sharper of the two.
    coarse_error = half_width / HALF_WIDTHS_PER_ERROR
    if fit is None or fit.error > coarse_error:
        fit = Fit(coarse, coarse_error, resolution=fit.resolution if fit else half_width)
    error = max(fit.error, MIN_ERROR)
    shift = fit.offset - given
    # A receiver too coarse to show a second of motion in one sweep (Bluetooth, Wi-Fi scans) may
    # average over as long, and so lag its poses. That is no fault of a clock.
    limit = TOLERANCE + 2 * error + max(fit.resolution - PROMPT_RESOLUTION, 0)
    # The coarse search must point the same way, and at least a third as far.
    both_agree = (coarse - given) * shift > shift**2 / 3
    steady = len(agreement.spans) >= LONG_DRIVE_STRETCHES
    return Estimate(fit.offset, error, bool(abs(shift) > limit and both_agree), steady=steady)


def _seconded(read: ReadSweeps, poses: Poses, peak: Peak) -> bool:
    """Whether a peak that leads only slightly is also the one that the other search finds."""
    if peak.runner_up_lead < SLIGHT_LEAD:
        return False
    second = correlate(sample(read, poses, peak.offset), poses, peak.offset)
    return second is not None and abs(second.offset - peak.offset) < max(
        SAME_PEAK, peak.half_width / 2
    )


def _stands_out(peak: Peak) -> bool:
    """The surer a peak's lead is, the closer the runner-up may come."""
    most = np.interp(peak.runner_up_lead, (SLIGHT_LEAD, DECISIVE_LEAD), (WEAK_SHARE, 1), -inf, inf)
    return bool(peak.runner_up_share <= most)
