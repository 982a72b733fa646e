"""The manifold learners that the paper compares with, each tuned on the truth itself."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from scipy.sparse.csgraph import connected_components, shortest_path
from scipy.sparse.linalg import eigsh
from scipy.spatial import KDTree
from sklearn.decomposition import KernelPCA
from sklearn.manifold import LocallyLinearEmbedding
from sklearn.neighbors import kneighbors_graph

from beamtrack_collector.records import Floats
from beamtrack_inference.models.label_free.kernel import Kernel

NEIGHBOURS = (5, 8, 12, 20, 35, 60)
GAMMA_FACTORS = (0.03, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
"""KPCA tries these multiples of the gamma that the paper's bandwidth rule gives."""
REGULARISERS = (1e-3, 1e-1)
SHORTENINGS = (1.0, 2.0, 10.0)
"""ST-Isomap divides the distance between consecutive samples by this."""


def registration(found: Floats, truth: Floats) -> Callable[[Floats], Floats]:
    """The affine map that takes `found` closest to `truth`."""
    centre = found.mean(axis=0)
    linear = np.linalg.lstsq(found - centre, truth - truth.mean(axis=0))[0]
    return lambda xy: (xy - centre) @ linear + truth.mean(axis=0)


def mean_distance(xy: Floats, truth: Floats) -> float:
    return float(np.linalg.norm(xy - truth, axis=1).mean())


def registration_error(found: Floats, truth: Floats) -> float:
    """The paper's measure: the mean distance from the truth after the best affine map."""
    return mean_distance(registration(found, truth)(found), truth)


@dataclass(frozen=True, eq=False)
class Embedding:
    xy: Floats
    extend: Callable[[Floats], Floats]
    """Embeds new measurements."""


def kpca(rows: Floats, quick: bool) -> Iterator[Embedding]:
    rule = Kernel.on(rows).gamma
    for factor in GAMMA_FACTORS[:: 3 if quick else 1]:
        model = KernelPCA(2, kernel="rbf", gamma=rule * factor, random_state=0)
        yield Embedding(model.fit_transform(rows), model.transform)


def lle(rows: Floats, quick: bool) -> Iterator[Embedding]:
    for count, reg in product(NEIGHBOURS[1 :: 3 if quick else 1], REGULARISERS):
        if connected_components(kneighbors_graph(rows, count))[0] == 1:
            model = LocallyLinearEmbedding(n_neighbors=count, reg=reg, random_state=0)
            yield Embedding(model.fit_transform(rows), model.transform)


def geodesic(rows: Floats, count: int, shortening: float | None) -> Embedding | None:
    """Isomap; with a `shortening`, consecutive samples are neighbours too."""
    graph = kneighbors_graph(rows, count, mode="distance").tolil()
    if shortening:
        steps = np.linalg.norm(np.diff(rows, axis=0), axis=1) / shortening
        graph.setdiag(steps, 1)
    if connected_components(graph)[0] > 1:
        return None
    paths = shortest_path(graph.tocsr(), "D", directed=False)
    squares = paths**2
    means = squares.mean(axis=0)
    values, vectors = eigsh(
        (means + means[:, None] - means.mean() - squares) / 2, 2, which="LA", v0=means
    )
    values, vectors = values[::-1], vectors[:, ::-1]
    axes = vectors / np.sqrt(values)

    def extend(new: Floats) -> Floats:
        gaps, near = KDTree(rows).query(new, count)
        reached = np.array(
            [(gap[:, None] + paths[own]).min(axis=0) for gap, own in zip(gaps, near, strict=True)]
        )
        return np.asarray((means - reached**2) / 2 @ axes)

    return Embedding(vectors * np.sqrt(values), extend)


def isomap(rows: Floats, quick: bool, shortenings: tuple[float | None, ...]) -> Iterator[Embedding]:
    for count, shortening in product(NEIGHBOURS[:: 3 if quick else 1], shortenings):
        if embedding := geodesic(rows, count, shortening):
            yield embedding


RIVALS: dict[str, Callable[[Floats, bool], Iterator[Embedding]]] = {
    "KPCA": kpca,
    "Isomap": partial(isomap, shortenings=(None,)),
    "LLE": lle,
    "ST-Isomap": partial(isomap, shortenings=SHORTENINGS),
}


def tuned(rows: Floats, truth: Floats, *, quick: bool) -> dict[str, Embedding]:
    """Each rival at the point of its grid with the least registration error."""
    return {
        name: min(grid(rows, quick), key=lambda found: registration_error(found.xy, truth))
        for name, grid in RIVALS.items()
    }
