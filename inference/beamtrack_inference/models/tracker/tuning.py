"""The filter's settings. Training chooses among them on data that it holds out."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    particles: int = 500
    """In a cloud that has settled on one place."""
    radius: float = 0.5
    """Metres within which particles count as one place."""
    temper: float = 0.6
    """The power of the likelihood: below 1 since errors repeat between sectors and sweeps."""
    hindsight: float = 1.0
    """Scales that for smoothing, which adds up the errors of twice as many sweeps."""
    presence: float = 0.0
    """Per second, how strongly particles keep to where the station went in training."""
    route: bool = False
    """Whether particles may follow the training route itself, and not only its kind of motion."""
    search_odds: float = -7.0
    """The log odds at which a rival cloud starts."""
    search_every: int = 200
    """Steps between searches when nothing seems wrong."""
    noise: float = 1.0
    """Scales the random walk that is added to the motion."""
    blur: float = 1.0
    """Scales the jitter after resampling."""
