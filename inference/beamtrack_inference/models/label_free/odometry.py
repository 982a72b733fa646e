"""A drift-free trajectory from odometry, given that similar measurements mean near places."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded, eigh
from scipy.sparse.linalg import LinearOperator, cg

from beamtrack_collector.records import Flags, Floats, Singles, runs
from beamtrack_inference.models.label_free.anchors import Complexes, as_complex, as_pairs
from beamtrack_inference.models.label_free.prior import chain_bands

PIECE_KEYFRAMES = 70
"""Over this many keyframes, odometry drifts little."""
POSITION_NOISE = 0.02
"""Metres of error after one metre."""
HEADING_NOISE = 0.012
"""Radians of error after one metre."""
CORRELATED_KEYFRAMES = 24.0
"""Neighbouring keyframes share sweeps, so this many count as one measurement."""
DAMPING = 1e-3
"""Keeps the system regular: no cost depends on the whole trajectory's shift and rotation."""
ROUNDS = 7


@dataclass(frozen=True, eq=False)
class Steps:
    """The n - 1 moves between n keyframes, in the odometry's own frame."""

    move: Complexes
    known: Flags
    """False across a break, a hole in the odometry or a jump of it; `move` is then zero."""

    @classmethod
    def between(cls, xy: Floats, joined: Flags) -> Self:
        move = np.diff(as_complex(xy))
        known = joined & np.isfinite(move)
        moved = np.abs(move[known & (move != 0)])
        if len(moved):
            known &= np.abs(move) < 5 * np.quantile(moved, 0.99)
        return cls(np.where(known, move, 0), known)

    @property
    def usable(self) -> bool:
        """Whether the odometry covers a good part of the recording, and a metre at least."""
        return bool(self.known.mean() > 0.3 and np.abs(self.move).sum() > 1)

    def stretches(self) -> list[slice]:
        """The runs of keyframes that are joined by known moves."""
        return runs(np.cumsum(np.r_[0.0, ~self.known]), gap=0.5)


def initial_angles(steps: Steps, slow: Floats) -> Floats:
    """(n,) The angle from the odometry's frame to one common frame, at each keyframe.

    This is the spectral solution under another prior: of all mixtures of the slow features, the one
    that short pieces of odometry, each turned, scaled and shifted at will, explain best.
    """
    path = np.cumsum(np.r_[0, steps.move])
    keyframes = np.arange(len(path))
    pieces = [
        keyframes[stretch][start : start + PIECE_KEYFRAMES]
        for stretch in steps.stretches()
        for start in range(
            0, max(stretch.stop - stretch.start - PIECE_KEYFRAMES // 2, 1), PIECE_KEYFRAMES // 2
        )
    ]
    spread = 1e-6 * len(slow) * np.eye(slow.shape[1])
    overlaps = np.zeros((len(pieces), slow.shape[1]), dtype=complex)
    for overlap, piece in zip(overlaps, pieces, strict=True):
        shape, values = path[piece] - path[piece].mean(), slow[piece] - slow[piece].mean(axis=0)
        overlap[:] = (
            shape.conj()
            @ values
            / (np.linalg.norm(shape) + POSITION_NOISE * np.sqrt(PIECE_KEYFRAMES))
        )
        spread += values.T @ values
    best = eigh(overlaps.conj().T @ overlaps, spread)[1][:, -1]
    turns = np.zeros(len(path), dtype=complex)
    for turn, piece in zip(overlaps @ best, pieces, strict=True):
        turns[piece] += turn
    found = np.flatnonzero(turns)
    return np.interp(keyframes, found, np.unwrap(np.angle(turns[found])))


class PoseGraph:
    """Linearised. Each keyframe has a position and the angle of the odometry's frame.

    The best smooth map from measurements to positions p has the values `fitted @ fitted.T @ p`
    about their mean. What it leaves unexplained is a cost too, and that closes the loops.
    """

    def __init__(
        self, jacobian: Floats, precision: Floats, fitted: Singles, map_variance: float
    ) -> None:
        self._jacobian, self._precision, self._fitted = jacobian, precision, fitted
        self._weights = np.array([1, 1, 0]) / (CORRELATED_KEYFRAMES * map_variance)
        self._damping = DAMPING * (self._weights + np.array([0, 0, 1]))

    def _gradient(self, states: Floats, residual: Floats) -> Floats:
        gradient: Floats = self._weights * unexplained(self._fitted, states)
        weighted = self._precision * residual
        gradient[1:] += weighted
        gradient[:-1] -= np.einsum("nij,ni->nj", self._jacobian, weighted)
        return gradient.ravel()

    def _hessian_times(self, flat: Floats) -> Floats:
        change = flat.reshape(-1, 3)
        residual = change[1:] - np.einsum("nij,nj->ni", self._jacobian, change[:-1])
        return np.asarray(self._gradient(change, residual) + (self._damping * change).ravel())

    def step(self, states: Floats, residual: Floats) -> Floats:
        """(n, 3) A Gauss-Newton step, by conjugate gradients preconditioned with the chain."""
        own = np.tile(np.diag(self._weights + self._damping), (len(states), 1, 1))
        bands = chain_bands(self._jacobian, self._precision[:, None] * np.eye(3), own)
        factor, shape = cholesky_banded(bands, lower=True), (states.size, states.size)
        chain = LinearOperator(shape, partial(cho_solve_banded, (factor, True)))
        hessian = LinearOperator(shape, self._hessian_times)
        change = cg(hessian, -self._gradient(states, residual), maxiter=25, M=chain)[0]
        return np.asarray(change.reshape(-1, 3))


def unexplained(fitted: Singles, values: Floats) -> Floats:
    centred = values - values.mean(axis=0)
    return np.asarray(centred - fitted @ (fitted.T @ centred.astype(np.float32)))


def close_loops(steps: Steps, slow: Floats, fitted: Singles) -> Floats:
    """(n, 2) Positions that follow the odometry and are also a smooth map of the measurements."""
    states: Floats = np.c_[np.zeros((len(slow), 2)), initial_angles(steps, slow)]
    travelled = np.abs(steps.move) + 0.01
    precision = steps.known[:, None] / np.outer(
        travelled, np.square([POSITION_NOISE, POSITION_NOISE, HEADING_NOISE])
    )
    map_variance = float(5 * travelled.mean()) ** 2
    for turning in [False] + [True] * ROUNDS:  # the first round only lays the moves end to end
        move = as_pairs(steps.move * np.exp(1j * states[:-1, 2]))
        residual = (np.diff(states, axis=0) - np.pad(move, ((0, 0), (0, 1)))) * (1, 1, turning)
        jacobian = np.tile(np.eye(3), (len(move), 1, 1))
        jacobian[:, :2, 2] = turning * move[:, ::-1] * (-1, 1)
        states += PoseGraph(jacobian, precision, fitted, map_variance).step(states, residual)
        map_variance = float(np.mean(unexplained(fitted, states[:, :2]) ** 2)) + POSITION_NOISE**2
    return states[:, :2]
