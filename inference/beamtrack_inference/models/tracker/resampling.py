"""Draw a cloud's next particles, and put back the variety that resampling takes.

A few hundred particles soon descend from one ancestor, and then claim to know what no sweep has
told them, such as the distance along a ray. So every cluster is blurred within its own shape, and
widened by as much as a sample of its size underrates a spread.
"""

import numpy as np

from beamtrack_collector.records import Floats, Integers, Singles
from beamtrack_inference.core.compiled import compiled, inlined, wrapped
from beamtrack_inference.models.tracker.particles import ROW, YAW, X, Y, normal, resample

CELL_RADII, CELL_RADIANS = 4.0, 1.0
"""Particles in one cell of this size form a cluster. The cloud's centre is in the middle of one."""
CELLS = 1024
"""Along an axis, before their numbers repeat."""
MOST_BLUR = 0.8
MOST_GROWTH = 2.0
ROUGHENING = np.array([0.1, 0.1, 0.02])
"""The jitter of a cloud that has not settled, whose clusters may be copies of one particle: of x
and y in radii, and of the heading."""


@compiled
def offspring(
    particles: Singles,
    weights: Singles,
    count: int,
    centre: Floats,
    radius: float,
    blur: float,
    inflation: float,
    roughness: float,
    seed: int,
) -> Singles:
    """Equally likely particles. Their headings lie within half a turn of the centre's.

    `blur` and `inflation` are those of a `Tuning`.
    """
    np.random.seed(seed)
    parents = resample(weights, count, np.random.random())
    drawn = np.empty((len(particles), count), np.float32)
    for axis in range(len(particles)):
        for index in range(count):
            drawn[axis, index] = particles[axis, parents[index]]
    cells = np.empty(count, np.int64)
    for index in range(count):
        turn = wrapped(drawn[YAW, index] - centre[YAW])
        drawn[YAW, index] = centre[YAW] + turn
        column = round((drawn[X, index] - centre[X]) / (CELL_RADII * radius))
        row = round((drawn[Y, index] - centre[Y]) / (CELL_RADII * radius))
        cells[index] = (column * CELLS + row) * CELLS + round(turn / CELL_RADIANS)
    order, first = np.argsort(cells, kind="mergesort"), 0
    for end in range(1, count + 1):
        if end == count or cells[order[end]] != cells[order[first]]:
            _blur(drawn, order[first:end], parents, blur, inflation)
            first = end
    for index in range(count * (roughness > 0)):
        for axis in range(3):
            size = roughness * ROUGHENING[axis] * (radius if axis < YAW else 1)
            drawn[axis, index] += size * normal()
    return drawn


@inlined
def _blur(
    particles: Singles, cluster: Integers, parents: Integers, blur: float, inflation: float
) -> None:
    """Liu and West's kernel: draw the members towards their mean, and add a jitter.

    The difference of two members is a step of just the right shape, such as along a ray with the
    heading that suits it.
    """
    count, ancestors = len(cluster), _effective_parents(cluster, parents)
    if count < 3 or ancestors in (1, count):
        return
    lost = 1 - ancestors / count
    kept = 1 - min(blur**2 * lost, MOST_BLUR**2)
    variance = min(1 + inflation * lost / ancestors, MOST_GROWTH)
    shrink, step = np.sqrt(kept), np.sqrt((variance - kept) / 2)
    partners = np.random.randint(0, count, count)
    for axis in range(ROW):
        own = particles[axis][cluster]
        mean = own.mean()
        for k in range(count):
            # Each partner is added once and taken off once, so the mean stays exactly.
            jitter = step * (own[partners[k]] - own[partners[k - 1]])
            particles[axis, cluster[k]] = mean + shrink * (own[k] - mean) + jitter


@inlined
def _effective_parents(cluster: Integers, parents: Integers) -> float:
    """The effective sample size of a cluster, in which siblings stand side by side."""
    squares, siblings = 0, 0
    for k in range(len(cluster)):
        siblings = siblings + 1 if k and parents[cluster[k]] == parents[cluster[k - 1]] else 0
        squares += 2 * siblings + 1
    return len(cluster) ** 2 / squares
