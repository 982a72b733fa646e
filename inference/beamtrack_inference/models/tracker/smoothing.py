"""A backward pass over the filter's clouds.

Paths are drawn from the last cloud. At each step back, a path borrows the motion of a particle
that arrived near it, which samples the backward kernel without needing a density for the motion.
Following ancestors alone would leave one path after a few sweeps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from beamtrack_collector.records import Floats, Poses, Singles, wrap_angle
from beamtrack_inference.core.estimator import Advance, Verdict
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.models.tracker.cloud import Cloud, describe
from beamtrack_inference.models.tracker.filter import Filter
from beamtrack_inference.models.tracker.particles import BIAS, POSE, SCALE, YAW, X, Y, resample
from beamtrack_inference.models.tracker.setup import Setup
from beamtrack_inference.models.tracker.verdicts import Judge

KEPT = 384
PATHS = 96
BANDWIDTH = 0.35
"""Of the cloud's spread."""
STRAYED = 5.0
"""A path this many spreads from every particle is put back among them."""
LONGEST_STEP = 0.5
BLOCK, OVERLAP = 2000, 400
"""Steps are smoothed in blocks that look OVERLAP ahead, so that memory is bounded."""


class Trace(NamedTuple):
    """Equally likely particles after a step and before it: pose, then two figures of motion."""

    after: Singles
    before: Singles


class Step(NamedTuple):
    time: float
    traces: dict[Cloud, Trace]
    """The leader's comes first."""
    verdict: Verdict
    caution: float


class Smoothed(NamedTuple):
    time: Floats
    pose: Floats
    """(steps, 3)"""
    covariance: Floats
    """(steps, 3, 3)"""
    verdicts: list[Verdict]
    """As the filter gave them on its way forwards."""
    caution: Floats
    """(steps,) The variance that it added for signs of trouble."""


def smooth(setup: Setup, sweeps: Observations, odometry: Poses, advance: Advance) -> Smoothed:
    rng, radius = np.random.default_rng(setup.seed), setup.free.radius
    times, verdicts, caution, done, steps = [], [], [], [], []
    for step in _forward(setup, sweeps, odometry, advance):
        steps.append(step)
        times.append(step.time)
        verdicts.append(step.verdict)
        caution.append(step.caution)
        if len(steps) == BLOCK + OVERLAP:
            done += _backward(steps, radius, rng)[:BLOCK]
            del steps[:BLOCK]
    poses, covariances = zip(*done, *_backward(steps, radius, rng), strict=True)
    return Smoothed(
        np.array(times), np.array(poses), np.array(covariances), verdicts, np.array(caution)
    )


def _forward(
    setup: Setup, sweeps: Observations, odometry: Poses, advance: Advance
) -> Iterator[Step]:
    station, judge, verdict = Filter(setup, sweeps.time.item(0), remembers=True), Judge(), Verdict()

    def trace(cloud: Cloud) -> Trace:
        kept, features = resample(cloud.weights, KEPT, 0.5), []
        for particles in (
            cloud.particles,
            cloud.particles if cloud.before is None else cloud.before,
        ):
            particles = particles.take(kept, axis=1)
            driven = station.is_driven(cloud)
            motion = (
                particles[SCALE : BIAS + 1] if driven else setup.library.velocity(particles)[::2]
            )
            features.append(np.concatenate([particles[POSE], motion]))
        return Trace(*features)

    for time, channel, snr in zip(
        sweeps.time.tolist(), sweeps.channel.tolist(), sweeps.snr, strict=True
    ):
        start, parts = station.time, int((time - station.time) / LONGEST_STEP) + 1
        for part in range(1, parts + 1):
            measured = (channel, snr) if part == parts else None
            station.step(
                time if measured else start + (time - start) * part / parts,
                np.inf,
                odometry,
                measured,
            )
            verdict = judge.judge(station) if measured else verdict
            traces = {cloud: trace(cloud) for cloud in station.clouds}
            yield Step(station.time, traces, verdict, judge.ellipse.caution)
        advance(1)


def _backward(steps: list[Step], radius: float, rng: Generator) -> list[tuple[Floats, Floats]]:
    """Each step's pose and covariance."""
    found, weights = [], np.full(PATHS, 1 / PATHS, dtype=np.float32)
    followed, paths = None, np.empty((0, 0), dtype=np.float32)
    for step in reversed(steps):
        if followed is None or followed not in step.traces:
            # Before the search that found the station, the older cloud knows best.
            followed = next(iter(step.traces))
            paths = step.traces[followed].after[:, :: KEPT // PATHS].copy()
        trace = step.traces[followed]
        nearby, strayed = _choose(paths, trace.after, rng)
        after, before = trace.after[:, nearby], trace.before[:, nearby]
        np.copyto(paths, after, where=strayed)
        found.append(describe(paths, weights, radius, 1)[:2])
        back = before - after
        moved = (back[X] + 1j * back[Y]) * np.exp(1j * (paths[YAW] - after[YAW]))
        paths[X] += moved.real
        paths[Y] += moved.imag
        paths[YAW:] += back[YAW:]
    return found[::-1]


def _choose(paths: Singles, cloud: Singles, rng: Generator) -> tuple[np.ndarray, ...]:
    """For each path a particle near it, and whether even the nearest is far."""
    both = np.hstack([paths, cloud]) - cloud[:, KEPT // 2, None]
    both[YAW] = wrap_angle(both[YAW])
    spread = np.cov(both[:, PATHS:], dtype=np.float32)
    spread[np.diag_indices(len(spread))] *= 1.01
    spread += np.eye(len(spread), dtype=np.float32) * 1e-7
    both = np.linalg.inv(np.linalg.cholesky(spread)) @ both
    ours, theirs = both[:, :PATHS], both[:, PATHS:]
    closeness = ours.T @ theirs - np.square(theirs).sum(axis=0) / 2
    top = closeness.max(axis=1)
    chances = np.exp(np.maximum((closeness - top[:, None]) / BANDWIDTH**2, -30)).cumsum(axis=1)
    chosen = (chances >= chances[:, -1:] * rng.random((PATHS, 1), np.float32)).argmax(axis=1)
    return chosen, np.square(ours).sum(axis=0) - 2 * top > STRAYED**2
