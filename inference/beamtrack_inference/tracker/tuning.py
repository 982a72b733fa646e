"""The filter's settings. Training chooses among them on validation data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    particles: int = 500
    """In a cloud that has settled on one place."""
    radius: float = 0.5
    """Metres within which particles count as one place."""
    temper: float = 0.6
    """The power of the likelihood: below 1 where errors repeat between sectors or sweeps."""
    presence: float = 0.0
    """Per second, how strongly particles keep to where the station went in training."""
    route: bool = False
    """Whether particles may follow the training route itself, and not only its kind of motion."""
    switching: float = 1.0
    """How often a second a particle changes to a like moment of the training runs."""
    noise: float = 1.0
    """Scales the random walk that is added to learned motion."""
    blur: float = 1.0
    """Scales the jitter after resampling."""
    odometry_noise: float = 1.0
