"""The filter's settings. Training chooses a few of them on data that it holds out."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Tuning:
    particles: int = 448
    """In a cloud that has settled on one place."""
    radius: float = 0.5
    """Metres within which particles count as one place."""
    temper: float = 0.6
    """The power of the likelihood: below 1 since errors repeat between sweeps."""
    presence: float = 0.1
    """Per second, how strongly particles keep to where the station went in training."""
    route: bool = False
    """Whether particles may follow the training route itself, and not only its kind of motion."""
    search_odds: float = -10.0
    """The log odds at which a rival cloud starts."""
    search_every: int = 300
    """Sweeps between searches when nothing seems wrong."""
    noise: float = 1.0
    """Scales the random walk that is added to the motion."""
    blur: float = 0.5
    """Scales the jitter after resampling."""
    inflation: float = 0.0
    """A cluster that descends from n particles has its variance raised by this share over n."""
    proof: float = 0.0
    """The log evidence that a place needs before it is trusted."""


Tunings = tuple[Tuning, Tuning]
"""Without odometry, and with it."""
LEAST_VARIANCE = 2e-4
"""Square metres. No reference poses are more exact, so no estimate claims to be."""
BEAMS = (
    Tuning(temper=0.55, noise=1.5, inflation=8.0, proof=12.0),
    Tuning(particles=192, temper=0.35, blur=0.9, inflation=8.0),
)
ROUTE_PROOF = 20.0
"""A route's field knows so little of the room that a station elsewhere is put at whichever place
of the route fits least badly."""
FEW_ANCHORS, FEW_ANCHORS_TEMPER = 5.5, 0.8


def for_strengths(heard: float, boost: float = 1.0) -> Tunings:
    """The more sectors a sweep has `heard`, the more of their errors they share.

    A lower `presence` is more accurate just beside the training paths. But a map then follows a
    station that has left them to wrong places, and stays sure of those.
    """
    temper = min(boost * (FEW_ANCHORS / heard) ** 0.75, 1) * FEW_ANCHORS_TEMPER
    common = Tuning(radius=1.0, temper=temper, presence=2.0, search_odds=-8, blur=0.1)
    return replace(common, particles=704, noise=4.0), replace(common, noise=2.0)


def on_route(tunings: Tunings) -> Tunings:
    free, driven = tunings
    return (
        replace(free, route=True, noise=0.3 * free.noise, presence=0.0, proof=ROUTE_PROOF),
        replace(driven, route=True, presence=0.5),
    )
