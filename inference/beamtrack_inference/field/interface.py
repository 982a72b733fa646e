"""What is asked of a radio field. Poses are (3, n) float32, from the field's origin."""

from typing import NamedTuple, Protocol

from numpy.random import Generator

from beamtrack_collector.records import Integers, Singles

X, Y, YAW = range(3)
FADING = 2


class Sweep(NamedTuple):
    channel: int
    snr: Singles
    """(sectors,) In dB; NaN where missed."""
    drift: Singles
    """(sectors,) By how many dB the channel is stronger than in training."""


class Fit(NamedTuple):
    """How well n poses explain a sweep."""

    log_likelihood: Singles
    """(n,) But for a term that no pose changes."""
    misfit: Singles
    """(n,) The variance of what is left unexplained, over the usual one."""
    reliability: Singles
    """(n,) Up to 1: how far the likelihood around the pose can be taken at its word."""
    surprise: Singles
    """(n,) How much stronger the sweep is than the field says, as a natural logarithm."""
    fading: Singles
    """(FADING, n) The same for the direct ray and for the rest, which the next sweep will share."""
    excess: Singles
    """(sectors,) At the best pose, the dB by which the drift should be higher."""


class Field(Protocol):
    @property
    def places(self) -> Singles | None:
        """(channels, 2) Of each one's router, if sweeps show them."""

    def fit(self, poses: Singles, sweep: Sweep, fading: Singles | None = None) -> Fit:
        """`fading` is what earlier sweeps lead one to expect of `Fit.fading`.

        Three more rows of `poses` say that the sweep's router has moved so far in x and y since
        training, and turned so far. Only a field with `places` knows what follows from that.
        """

    def face(self, poses: Singles, sweep: Sweep, rng: Generator) -> Singles:
        """Turn poses of uniform heading to suit the sweep. Gives their log importance weights."""

    def draw(self, poses: Singles, channel: Integers, fading: Singles, rng: Generator) -> Singles:
        """(n, sectors) A sweep at each pose, in dB. All its sectors may be missed.

        `fading` is what it shares with its neighbours in time, as in `Fit`.
        """
