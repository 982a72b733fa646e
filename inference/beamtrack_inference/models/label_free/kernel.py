"""Maps that are sums of Gaussian kernels on landmarks: g(y) = C k(y)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from beamtrack_collector.records import Floats

Matrix = NDArray[np.floating[Any]]

SMALLEST_ENTRY = 0.1
"""The paper's rule for the bandwidth: the smallest entry of the kernel matrix is about this."""
BLOCK = 4096
"""Rows whose kernel values are held at once."""


def blocks(count: int) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, count, BLOCK)]


def squared_distances(rows: Matrix, others: Matrix) -> Matrix:
    squares: Matrix = rows @ others.T
    squares *= -2
    squares += np.einsum("ij,ij->i", rows, rows)[:, None]
    squares += np.einsum("ij,ij->i", others, others)
    return np.maximum(squares, 0, out=squares)


@dataclass(frozen=True, eq=False)
class Kernel:
    """k(y, l) = exp(-gamma |y - l|^2) for m landmarks l."""

    landmarks: Matrix
    gamma: float

    @classmethod
    def on(cls, landmarks: Matrix, smallest: float = SMALLEST_ENTRY) -> Self:
        """The kernel whose value between the two farthest landmarks is `smallest`."""
        widest = float(squared_distances(landmarks, landmarks).max())
        return cls(landmarks, -float(np.log(smallest)) / (widest or 1.0))

    def __call__(self, rows: Matrix) -> Matrix:
        """(n, m)"""
        values = squared_distances(rows, self.landmarks)
        values *= -self.gamma
        return np.exp(values, out=values)

    def unit_basis(self, tolerance: float = 1e-10) -> Floats:
        """(m, r) Coefficients of functions that are orthonormal in the RKHS, smoothest first.

        In this basis the penalty tr(C K C') is a plain sum of squares.
        """
        values, vectors = np.linalg.eigh(self(self.landmarks).astype(np.float64))
        kept = np.flatnonzero(values > tolerance * values[-1])[::-1]
        return np.asarray(vectors[:, kept] / np.sqrt(values[kept]))

    def slopes(self, rows: Floats, directions: Floats) -> Floats:
        """(n, t, m) Derivatives along each row's t `directions`, (n, t, D): the paper's Delta."""
        along = directions @ self.landmarks.T - directions @ rows[:, :, None]
        slopes: Floats = 2 * self.gamma * along * self(rows)[:, None]
        return slopes


@dataclass(frozen=True, eq=False)
class KernelMap:
    kernel: Kernel
    coefficients: Matrix
    """(m, d) The paper's C, transposed."""
    offset: Matrix

    def __call__(self, rows: Matrix) -> Floats:
        """(n, d)"""
        values = np.empty((len(rows), len(self.offset)))
        for block in blocks(len(rows)):
            values[block] = self.kernel(rows[block]) @ self.coefficients + self.offset
        return values

    def scaled(self, factors: Floats) -> Self:
        """With each output times its factor."""
        return type(self)(self.kernel, self.coefficients * factors, self.offset * factors)

    def arrays(self, name: str) -> dict[str, Matrix]:
        return {
            f"{name}.landmarks": self.kernel.landmarks,
            f"{name}.sharpness": np.array([self.kernel.gamma]),
            f"{name}.coefficients": self.coefficients,
            f"{name}.offset": self.offset,
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Matrix], name: str) -> Self:
        kernel = Kernel(arrays[f"{name}.landmarks"], float(arrays[f"{name}.sharpness"][0]))
        return cls(kernel, arrays[f"{name}.coefficients"], arrays[f"{name}.offset"])


def pick_landmarks(rows: Matrix, count: int, rng: np.random.Generator) -> Matrix:
    """At most `count` of the rows, at random."""
    return rows[rng.permutation(len(rows))[:count]]
