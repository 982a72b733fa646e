"""Synthetic beam patterns of a 32-element phased array in a housing."""

import numpy as np

from beamtrack_collector.records import Floats, Integers, Singles

SECTORS = np.array([*range(31), *range(59, 64)])
"""The Talon's default codebook, in the order in which it is sent."""
ELEMENTS = 32
BEARINGS = 720
"""Patterns are tables over this many equal steps of azimuth, from straight ahead."""
AZIMUTH = np.arange(BEARINGS, dtype=np.float64) * (2 * np.pi / BEARINGS)
WIDEST_AIM = 2.6
"""Radians from straight ahead, to either side."""
ELEMENT_GAIN_SIGMA, ELEMENT_PHASE_SIGMA = 0.3, 0.6
ACTIVE_SHARE = (0.5, 0.9)
"""The range of the share of the elements that one sector switches on."""
NULL_GAIN = 0.1
"""The housing scatters some power into every direction."""
RIPPLE_HARMONICS, RIPPLE_SIGMA_DB = 8, 0.6
BACK_LOSS_DB = 8


def bearing_index(angle: Floats) -> Integers:
    return np.rint(angle * (BEARINGS / (2 * np.pi))).astype(np.int64) % BEARINGS


def transmit_patterns(rng: np.random.Generator) -> Singles:
    """(BEARINGS, sectors) power gains. Coarse phases and unequal elements raise the side lobes."""
    element_xy = rng.uniform([-0.5, -1.1], [0.5, 1.1], (ELEMENTS, 2))  # wavelengths

    def phase(azimuth: Floats) -> Floats:
        toward = np.column_stack([np.cos(azimuth), np.sin(azimuth)])
        return np.asarray(2 * np.pi * toward @ element_xy.T, dtype=np.float64)

    aims = rng.permutation(np.linspace(-WIDEST_AIM, WIDEST_AIM, len(SECTORS)))
    step = np.pi / 2  # two-bit phase shifters
    weights = np.exp(-1j * step * np.rint(phase(aims) / step))
    weights *= rng.random(weights.shape) < rng.uniform(*ACTIVE_SHARE, (len(SECTORS), 1))
    amplitudes = rng.lognormal(0, ELEMENT_GAIN_SIGMA, ELEMENTS)
    elements = amplitudes * np.exp(1j * rng.normal(0, ELEMENT_PHASE_SIGMA, ELEMENTS))
    field = np.exp(1j * phase(AZIMUTH)) @ (weights * elements).T
    gain = np.abs(field) ** 2 / ELEMENTS + NULL_GAIN
    return np.asarray(gain * _housing(rng)[:, None], dtype=np.float32)


def receive_pattern(rng: np.random.Generator) -> Singles:
    """(BEARINGS,) power gain of the quasi-omni pattern: one element behind the housing."""
    return _housing(rng).astype(np.float32)


def _housing(rng: np.random.Generator) -> Floats:
    """A ripple of a few dB, and a shadow at the back."""
    orders = np.arange(1, RIPPLE_HARMONICS + 1)
    waves = np.cos(AZIMUTH[:, None] * orders + rng.uniform(0, 2 * np.pi, len(orders)))
    ripple = waves @ rng.normal(0, RIPPLE_SIGMA_DB, len(orders))
    decibels = ripple + BACK_LOSS_DB / 2 * (np.cos(AZIMUTH) - 1)
    return np.asarray(10 ** (decibels / 10), dtype=np.float64)
