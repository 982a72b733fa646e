"""A backward pass over the filter's clouds.

Paths are drawn from the last cloud. At each step back, a path borrows the motion of a particle
that arrived near it, which samples the backward kernel without needing a density for the motion.
Following ancestors alone would leave one path after a few sweeps.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from beamtrack_collector.records import Floats, Poses, Singles
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.models.tracker.cloud import Cloud, best_place, mean_heading
from beamtrack_inference.models.tracker.filter import Filter
from beamtrack_inference.models.tracker.particles import (
    BIAS,
    POSE,
    SCALE,
    YAW,
    X,
    Y,
    resample,
    shift,
    wrapped,
)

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
    leader: int
    traces: dict[int, Trace]
    """By the step at which each cloud was born."""


def smooth(engine: Filter, sweeps: Observations, odometry: Poses) -> Floats:
    """(steps, 8) time, x, y, xx, xy, yy, heading and its variance."""
    tuning, driven = (
        replace(each, temper=each.temper * each.hindsight)
        for each in (engine.tuning, engine.driven)
    )
    engine, rng = replace(engine, tuning=tuning, driven=driven), np.random.default_rng(engine.seed)
    done, steps = [], []
    for step in _forward(engine, sweeps, odometry):
        steps.append(step)
        if len(steps) == BLOCK + OVERLAP:
            done.append(_backward(steps, engine.tuning.radius, rng)[:BLOCK])
            del steps[:BLOCK]
    return np.vstack([*done, _backward(steps, engine.tuning.radius, rng)])


def _forward(engine: Filter, sweeps: Observations, odometry: Poses) -> Iterator[Step]:
    state = engine.start(float(sweeps.time[0]))
    traces: dict[int, Trace] = {}

    def features(particles: Singles) -> Singles:
        driven = state.reading is not None
        motion = particles[SCALE : BIAS + 1] if driven else engine.library.velocity(particles)[::2]
        return np.vstack([particles[POSE], motion])

    def witness(cloud: Cloud, before: Singles) -> None:
        kept = resample(cloud.weights, KEPT)
        traces[cloud.born] = Trace(features(cloud.particles[:, kept]), features(before[:, kept]))

    for time, channel, snr in zip(sweeps.time.tolist(), sweeps.channel, sweeps.snr, strict=True):
        parts = int((time - state.time) / LONGEST_STEP) + 1
        for left, now in enumerate(
            np.linspace(state.time, time, parts + 1)[1:].tolist(), 1 - parts
        ):
            measured = None if left else (int(channel), snr)
            traces = {}
            state = engine.step(state, now, np.inf, odometry, measured, witness)
            yield Step(now, state.clouds[0].born, traces)


def _backward(steps: list[Step], radius: float, rng: Generator) -> Floats:
    table = np.empty((len(steps), 8))
    weights = np.full(PATHS, 1 / PATHS, dtype=np.float32)
    followed, paths = -1, np.empty((0, 0), dtype=np.float32)
    for index in reversed(range(len(steps))):
        step = steps[index]
        if followed not in step.traces:
            # Before the search that found the station, the older cloud knows best.
            followed = step.leader
            paths = step.traces[followed].after[:, :: KEPT // PATHS].copy()
        trace = step.traces[followed]
        nearby, strayed = _choose(paths, trace.after, radius, rng)
        after, before = trace.after[:, nearby], trace.before[:, nearby]
        np.copyto(paths, after, where=strayed)
        centre, _ = best_place(paths[:YAW], weights, radius)
        offset = paths[:YAW] - centre[:, None]
        (xx, xy), (_, yy) = (offset @ offset.T / PATHS).tolist()
        table[index] = step.time, *centre, xx, xy, yy, *mean_heading(paths, weights)
        back = before - after
        shift(paths, back[X], back[Y], paths[YAW] - after[YAW])
        paths[YAW:] += back[YAW:]
    return table


def _choose(
    paths: Singles, cloud: Singles, radius: float, rng: Generator
) -> tuple[np.ndarray, ...]:
    """For each path a particle near it, and whether even the nearest is far."""
    both = np.hstack([paths, cloud]) - cloud[:, KEPT // 2, None]
    both[YAW] = wrapped(both[YAW])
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
