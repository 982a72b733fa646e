"""What the filter asks of a model of the sweeps."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from beamtrack_collector.records import Integers, Singles

AIMS = np.radians(np.arange(-60, 61) / 2)
"""The angles by which a router may have been turned since training."""


class Sweep(NamedTuple):
    channel: int
    heard: Integers
    """(h,) The sectors that were heard."""
    snr: Singles
    """(h,) In dB, less the drift in gain."""
    aim: int
    """The router's, as an index into AIMS."""
    excess: float
    """dB2 by which the direct ray varies more than it did in training."""


class Fit(NamedTuple):
    """How well n poses explain a sweep."""

    log_likelihood: Singles
    """(n,)"""
    level: Singles
    """(n,) By how many dB the sweep as a whole is stronger than expected."""
    residual: Singles
    """(n, h) What is left of each sector, in dB."""
    misfit: Singles
    """(n, h) Its square over its variance."""
    direct: Singles | None = None
    """(n,) By how many dB the direct ray, if there is one, is stronger than expected."""
    nearness: Singles | float = 0.0
    """(n,) 0 where the station went in training, and falling away from there."""


class Likelihood(Protocol):
    def fit(self, particles: Singles, sweep: Sweep) -> Fit: ...

    def face(self, particles: Singles, sweep: Sweep, rng: Generator) -> Singles:
        """Turn particles of uniform heading to suit the sweep. Gives their log weights."""
