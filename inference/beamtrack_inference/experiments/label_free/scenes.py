"""Simulated stand-ins for the paper's three data sets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from beamtrack_collector.records import Floats

FIELD = 10.0
"""The side of the sensor field in metres."""


@dataclass(frozen=True, eq=False)
class Scene:
    time: Floats
    xy: Floats
    """(n, 2) The truth, for scoring only."""
    rows: Floats
    """(n, D) What was measured."""
    measure: Callable[[Floats], Floats]
    """The same sensors, for another trajectory."""


def bouncing_walk(rng: np.random.Generator, count: int, speed: float, memory: float) -> Floats:
    """(count, 2) In the unit square, off whose edges it bounces, unlike the prior.

    Each coordinate's velocity has the deviation `speed` per step and lasts `memory` steps.
    """
    keep = np.exp(-1 / memory)
    velocity = speed * rng.standard_normal((count, 2))
    for step in range(1, count):
        velocity[step] = keep * velocity[step - 1] + np.sqrt(1 - keep**2) * velocity[step]
    return np.asarray(np.abs((rng.random(2) + velocity.cumsum(axis=0)) % 2 - 1))


def zigzag(count: int = 300) -> Floats:
    """(count, 2) Five strokes across the unit square."""
    along = np.linspace(0, 1, count)
    return np.asarray(0.15 + 0.7 * np.column_stack([along, np.abs(5 * along % 2 - 1)]))


def observed(xy: Floats, measure: Callable[[Floats], Floats]) -> Scene:
    return Scene(np.arange(len(xy), dtype=np.float64), xy, measure(xy), measure)


def rolled_walk(rng: np.random.Generator, count: int = 1500) -> Scene:
    """A walk in a 5 x 5 box, lifted by the paper's f(x, y) = (x, y cos 2y, y sin 2y)."""

    def measure(xy: Floats) -> Floats:
        x, y = xy.T
        return np.column_stack([x, y * np.cos(2 * y), y * np.sin(2 * y)])

    return observed(5 * bouncing_walk(rng, count, speed=0.03, memory=20), measure)


def sensor_field(rng: np.random.Generator, count: int = 1500) -> Scene:
    """100 random sensors. Each gives alpha exp(-beta distance), alpha and beta its own."""
    sensors = FIELD * rng.random((100, 2))
    alpha, beta = rng.uniform(0.5, 2, 100), rng.uniform(0.1, 1, 100)

    def measure(xy: Floats) -> Floats:
        return np.asarray(alpha * np.exp(-beta * np.linalg.norm(xy[:, None] - sensors, axis=2)))

    return observed(FIELD * bouncing_walk(rng, count, speed=0.03, memory=20), measure)


def antenna_table(rng: np.random.Generator, count: int = 3000) -> Scene:
    """A tag on a 30 x 30 cm table, read with 1% noise.

    Five antennas are woven along each edge. Each one's voltage swings 1 to 4 times across the
    table, on slightly crooked wires, and fades towards one side.
    """
    angle = np.repeat([0, np.pi / 2], 5) + rng.normal(0, 0.1, 10)
    across, along = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    swings = np.tile([1.0, 1.5, 2.2, 3.0, 4.0], 2) * rng.uniform(0.9, 1.1, 10)
    phase, crook = rng.uniform(0, 2 * np.pi, (2, 10))
    fade = rng.uniform(-0.8, 0.8, 10)

    def measure(xy: Floats) -> Floats:
        u, v = (xy / 30 - 0.5) @ across, (xy / 30 - 0.5) @ along
        wave = np.sin(2 * np.pi * swings * u + phase + 0.4 * np.sin(2 * np.pi * v + crook))
        return np.asarray(np.exp(fade * v) * wave + rng.normal(0, 0.01, wave.shape))

    return observed(30 * bouncing_walk(rng, count, speed=0.015, memory=20), measure)
