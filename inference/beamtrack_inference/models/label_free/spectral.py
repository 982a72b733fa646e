"""The paper's spectral solution (equation 7), on landmarks."""

import numpy as np
from scipy.linalg import eigh

from beamtrack_collector.records import Floats
from beamtrack_inference.models.label_free.kernel import Kernel, KernelMap, Matrix, blocks
from beamtrack_inference.models.label_free.prior import Motion, Prior


def spectral(
    time: Floats, rows: Matrix, kernel: Kernel, motion: Motion, penalty: float, outputs: int = 2
) -> tuple[KernelMap, Floats]:
    """The map whose white, zero-mean outputs the prior finds most likely, and the cost of each.

    `penalty` is the paper's lambda, and it and the costs are per sample. The prior starts afresh
    with each block of rows, which keeps memory constant and loses one step in thousands.
    """
    basis = kernel.unit_basis(1e-10 if rows.dtype == np.float64 else 1e-5)
    mean = sum(kernel(rows[block]).sum(axis=0, dtype=np.float64) for block in blocks(len(rows)))
    mean /= len(rows)
    cost = len(rows) * penalty * np.eye(basis.shape[1])
    spread = np.zeros_like(cost)
    for block in blocks(len(rows)):
        values = (kernel(rows[block]) - mean) @ basis
        cost += values.T @ Prior(motion, time[block]).precision_times(values)
        spread += values.T @ values
    # The spread may be singular and the cost cannot be, so this seeks the largest inverse costs.
    gains, vectors = eigh(spread, cost)
    gains, vectors = np.maximum(gains[::-1][:outputs], 1e-12), vectors[:, ::-1][:, :outputs]
    coefficients = basis @ vectors * np.sqrt(len(rows) / gains)
    return KernelMap(kernel, coefficients, -mean @ coefficients), 1 / gains
