"""Synthetic beam patterns of a 32-element phased array in a housing."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from beamtrack_collector.records import Floats, Integers, Singles

Reals = NDArray[np.floating[Any]]
"""Of either precision."""

SECTORS = np.array([*range(31), *range(59, 64)])
"""The Talon's default codebook, in the order in which it is sent."""
ELEMENTS = 32
HALF_EXTENT = np.array([0.5, 1.1, 0.5])
"""Wavelengths from the middle of the array: forward, sideways and up."""
BEARINGS = 720
"""Tables of patterns have this many equal steps of azimuth, from straight ahead."""
AZIMUTH = np.arange(BEARINGS, dtype=np.float64) * (2 * np.pi / BEARINGS)
WIDEST_AIM = 2.6
"""Radians from straight ahead, to either side."""
ELEMENT_GAIN_SIGMA, ELEMENT_PHASE_SIGMA = 0.3, 0.6
ACTIVE_SHARE = (0.5, 0.9)
"""The range of the share of the elements that one sector switches on."""
NULL_GAIN = 0.1
"""The housing scatters some power into every direction."""
RIPPLE_HARMONICS, RIPPLE_SIGMA_DB = 8, 0.6
BACK_LOSS_DB, ZENITH_LOSS_DB = 8, 6
UNIT_SPREAD = 0.5
"""How much two units differ, as a share of the errors and the ripple that all units have."""
UNIT_GAIN_SIGMA_DB = 1.5
DAILY_GAIN_SIGMA_DB, DAILY_SECTOR_SIGMA_DB = 1.0, 0.7


@dataclass(frozen=True, eq=False)
class Antenna:
    """One unit's array. Angles are from its own forward direction, and gains are of power."""

    element_places: Floats
    """(ELEMENTS, 3) In wavelengths."""
    weights: NDArray[np.complex128]
    """(sectors, ELEMENTS) The amplitude and the phase that each element really radiates."""
    sending_housing: Floats
    listening_housing: Floats
    """(BEARINGS,) Each is the gain through the housing, in the level plane."""
    sector_gain: Floats

    @classmethod
    def design(cls, rng: np.random.Generator) -> Self:
        """A new type of antenna. Coarse phases and unequal elements raise the side lobes."""
        xy = rng.uniform(-HALF_EXTENT[:2], HALF_EXTENT[:2], (ELEMENTS, 2))
        heights = rng.spawn(1)[0].uniform(-HALF_EXTENT[2], HALF_EXTENT[2], ELEMENTS)
        aims = rng.permutation(np.linspace(-WIDEST_AIM, WIDEST_AIM, len(SECTORS)))
        phases = 2 * np.pi * np.column_stack([np.cos(aims), np.sin(aims)]) @ xy.T
        step = np.pi / 2  # two-bit phase shifters
        weights = np.exp(-1j * step * np.rint(phases / step))
        weights *= rng.random(weights.shape) < rng.uniform(*ACTIVE_SHARE, (len(SECTORS), 1))
        back = from_db(BACK_LOSS_DB / 2 * (np.cos(AZIMUTH) - 1))
        return cls(
            np.column_stack([xy, heights]),
            weights * _element_errors(rng, 1),
            back * _ripple(rng, 1),
            back * _ripple(rng, 1),
            np.ones(len(SECTORS)),
        )

    def another_unit(self, rng: np.random.Generator) -> Self:
        """The same type and codebook, with errors of its own."""
        gain = from_db(rng.normal(0, UNIT_GAIN_SIGMA_DB, 1))
        return replace(
            self,
            weights=self.weights * _element_errors(rng, UNIT_SPREAD),
            sending_housing=self.sending_housing * _ripple(rng, UNIT_SPREAD) * gain,
            listening_housing=self.listening_housing * _ripple(rng, UNIT_SPREAD) * gain,
        )

    def drifted(self, rng: np.random.Generator) -> Self:
        """The same unit on another day."""
        sending, listening = from_db(rng.normal(0, DAILY_GAIN_SIGMA_DB, 2))
        sectors = from_db(rng.normal(0, DAILY_SECTOR_SIGMA_DB, len(SECTORS)))
        return replace(
            self,
            sector_gain=self.sector_gain * sending * sectors,
            listening_housing=self.listening_housing * listening,
        )

    def sending(self, azimuth: Reals, elevation: Reals) -> Singles:
        """(n, sectors) gains, worked out in the precision of the angles."""
        level, real = np.cos(elevation), azimuth.dtype
        toward = np.stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)])
        phase = toward.T @ (2 * np.pi * self.element_places.T).astype(real)
        waves = np.empty(phase.shape, np.result_type(real, np.complex64))
        waves.real, waves.imag = np.cos(phase), np.sin(phase)
        gain = np.abs(waves @ self.weights.T.astype(waves.dtype)) ** 2 / ELEMENTS + NULL_GAIN
        gain *= _through(self.sending_housing, azimuth, elevation).astype(real)[:, None]
        return np.asarray(gain * self.sector_gain.astype(real), dtype=np.float32)

    def listening(self, azimuth: Reals, elevation: Reals) -> Singles:
        """(n,) gains of the quasi-omni pattern: one element behind the housing."""
        return _through(self.listening_housing, azimuth, elevation).astype(np.float32)

    @cached_property
    def level_sending(self) -> Singles:
        """`sending` in the level plane, as a table for `bearing_index`."""
        return self.sending(AZIMUTH, np.zeros(BEARINGS))

    @cached_property
    def level_listening(self) -> Singles:
        return self.listening(AZIMUTH, np.zeros(BEARINGS))


def bearing_index(angle: Reals) -> Integers:
    return np.asarray(np.rint(angle * (BEARINGS / (2 * np.pi))), dtype=np.int64) % BEARINGS


def from_db(decibels: Reals) -> Reals:
    return np.asarray(np.exp(decibels * (log(10) / 10)))


def _through(housing: Floats, azimuth: Reals, elevation: Reals) -> Reals:
    """The housing's ripple winds round with the elevation, and it is deaf above and below."""
    steep = from_db(-ZENITH_LOSS_DB * np.sin(elevation) ** 2)
    return np.asarray(housing[bearing_index(azimuth + elevation / 2)] * steep)


def _element_errors(rng: np.random.Generator, spread: float) -> NDArray[np.complex128]:
    amplitudes = rng.lognormal(0, spread * ELEMENT_GAIN_SIGMA, ELEMENTS)
    phases = rng.normal(0, spread * ELEMENT_PHASE_SIGMA, ELEMENTS)
    return np.asarray(amplitudes * np.exp(1j * phases))


def _ripple(rng: np.random.Generator, spread: float) -> Reals:
    """(BEARINGS,) gains that swing by a few dB."""
    orders = np.arange(1, RIPPLE_HARMONICS + 1)
    waves = np.cos(AZIMUTH[:, None] * orders + rng.uniform(0, 2 * np.pi, len(orders)))
    return from_db(waves @ rng.normal(0, spread * RIPPLE_SIGMA_DB, len(orders)))
