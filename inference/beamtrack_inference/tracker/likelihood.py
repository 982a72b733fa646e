"""What the filter asks of a model of the sweeps."""

from typing import NamedTuple, Protocol

from numpy.random import Generator

from beamtrack_collector.records import Integers, Singles


class Sweep(NamedTuple):
    channel: int
    heard: Integers
    """(h,) The sectors that were heard."""
    snr: Singles
    """(h,) In dB, less the drift in gain."""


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


class Likelihood(Protocol):
    def fit(self, particles: Singles, sweep: Sweep) -> Fit: ...

    def aim(self, particles: Singles, sweep: Sweep, rng: Generator) -> Singles:
        """Turn particles of uniform heading to suit the sweep. Gives their log weights."""
