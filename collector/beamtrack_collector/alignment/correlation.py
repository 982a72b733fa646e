"""A search for a clock offset that needs no revisits: the sweeps must turn as the robot does.

It correlates smooth functions of the pose with the sweeps, at every offset within a few minutes.
On a short drive that roams, it finds what pairs of similar sweeps cannot. Laps defeat it.
"""

from dataclasses import dataclass

import numpy as np

from beamtrack_collector.alignment.agreement import MIN_SWEEPS, STEP
from beamtrack_collector.alignment.features import Landmarks, shapes
from beamtrack_collector.records import Floats, Poses, Sweeps, runs

MAX_SECONDS = 900.0
MAX_SILENCE = 120.0
LANDMARKS = 40
COMPONENTS = 12
"""The principal components of a link's sweeps that are used."""
POSE_RIDGE, SWEEP_RIDGE = 0.02, 0.3
"""Of the mean variance. Directions with less than this are not scaled up by whitening."""
PEAK_SECONDS = 8.0
"""Offsets this close to the best belong to its peak."""


@dataclass(frozen=True)
class Correlation:
    offset: float
    margin: float
    """The height of the best peak over that of the next. Chance seldom makes it 2."""


def correlate(sweeps: Sweeps, poses: Poses, around: float) -> Correlation | None:
    """The best offset near `around`, by the first minutes of the longest unbroken drive."""
    if len(sweeps) < MIN_SWEEPS:
        return None
    sweeps = sweeps.by_time()
    sweeps = sweeps[max(runs(sweeps.time, MAX_SILENCE), key=lambda run: run.stop - run.start)]
    sweeps = sweeps[sweeps.time < sweeps.time[0] + MAX_SECONDS]
    grid = np.arange(sweeps.time[0], sweeps.time[-1] + STEP, STEP)
    route = poses.at(grid + around)
    known = np.isfinite(route.xy[:, 0])
    if known.sum() * STEP < 4 * PEAK_SECONDS:
        return None
    # The drive is shifted in a circle, so that every offset has as many sweeps as the next.
    scores = np.zeros(len(grid))
    spectra = {}
    for sender in set(sweeps.sender):
        nearness = Landmarks(route[known], LANDMARKS, sender).nearness(route)
        nearness[known] -= nearness[known].mean(axis=0)
        spectra[sender] = np.fft.rfft(_whitened(nearness, LANDMARKS, POSE_RIDGE).T)
    for link in sweeps.by_link():
        if len(link) >= MIN_SWEEPS:
            components = _whitened(shapes(link).astype(np.float64), COMPONENTS, SWEEP_RIDGE)
            places = np.rint((link.time - grid[0]) / STEP).astype(int) % len(grid)
            for component in components.T:
                spectrum = np.fft.rfft(np.bincount(places, component, len(grid))).conj()
                scores += np.square(
                    np.fft.irfft(spectra[link.sender[0]] * spectrum, len(grid))
                ).sum(0)
    shifts = np.fft.fftfreq(len(grid), 1 / len(grid)) * STEP
    scores -= np.median(scores)
    top = int(scores.argmax())
    runner_up = np.roll(scores, -top)[np.abs(shifts) > PEAK_SECONDS].max()
    return Correlation(around + shifts[top], scores[top] / runner_up) if runner_up > 0 else None


def _whitened(columns: Floats, count: int, ridge: float) -> Floats:
    variances, directions = np.linalg.eigh(columns.T @ columns)
    variances, directions = np.abs(variances[-count:]), directions[:, -count:]
    return np.asarray(columns @ directions / np.sqrt(variances + ridge * variances.mean() + 1e-9))
