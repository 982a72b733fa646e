"""The sizes of the default DDND's inputs and outputs, and the geometry that it is given."""

from dataclasses import dataclass, replace

import numpy as np

from beamtrack_collector.records import POSE_RATE
from beamtrack_inference.core.dataset import Dataset
from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.field.rays import Rays
from beamtrack_inference.field.storage import load_field


@dataclass(frozen=True)
class Scales:
    """What the training data fixes before any learning."""

    sectors: int
    channels: int
    snr_mean: float
    snr_spread: float
    origin: tuple[float, float]
    spread: float
    """Metres: of the training poses."""
    step: float
    """Seconds per bin."""
    heading: bool
    stride: float
    """Metres that the station usually drives in a bin."""
    routers: list[tuple[float, float, bool]]
    """For each channel, x and y and whether the station sends; none if the field has no beams."""
    antenna: tuple[float, float]
    wheels: tuple[float, float, float]
    """What mends the odometry: factors on distance and on turning, and radians a second to add."""
    without: str | None = None
    """The part that a study leaves out."""


def measure(dataset: Dataset, referee: Weights, without: str | None) -> Scales:
    xy = np.concatenate([segment.poses.xy for segment in dataset.train])
    snr = np.concatenate(
        [segment.sweeps.snr[:: 1 + len(xy) // 500_000] for segment in dataset.train]
    )
    spread = max(float(np.sqrt(xy.var(axis=0).sum())), 0.1)
    moves = np.linalg.norm(xy[POSE_RATE // 2 :] - xy[: -(POSE_RATE // 2)], axis=1)
    speed = max(2 * float(np.quantile(moves, 0.75)), 1e-3)
    seconds = sum(segment.end - segment.start for segment in dataset.train)
    interval = seconds / sum(len(segment.sweeps) for segment in dataset.train)
    # A bin is short enough that the station crosses little of the site in it.
    step = float(np.clip(max(0.15 * spread / speed, interval / 2), 0.1, 1.0))
    return Scales(
        sectors=len(dataset.inputs.sectors),
        channels=len(dataset.inputs.channels),
        snr_mean=float(np.nanmean(snr)),
        snr_spread=max(float(np.nanstd(snr)), 0.1),
        origin=(float(xy[:, 0].mean()), float(xy[:, 1].mean())),
        spread=spread,
        step=step,
        heading=referee.settings["wheels"] is not None,
        stride=max(speed * step, 0.02),
        routers=[],
        antenna=(0.0, 0.0),
        wheels=(1.0, 1.0, 0.0),
        without=without,
    )


def with_geometry(scales: Scales, referee: Weights) -> Scales:
    """With the routers and the wheels as the referee has them now."""
    field = load_field(referee)
    if wheels := referee.settings["wheels"]:
        scales = replace(scales, wheels=(wheels["scale"], wheels["turn_scale"], wheels["bias"]))
    if not isinstance(field, Rays):
        return replace(scales, routers=[])
    tables, shift = field.tables, np.subtract(referee.settings["origin"], scales.origin)
    places = (tables.sources[field.end_of, 0, :2] + shift).tolist()
    sends = (~tables.router_sends[field.end_of]).tolist()
    routers = [(x, y, spins) for (x, y), spins in zip(places, sends, strict=True)]
    return replace(scales, routers=routers, antenna=tuple(tables.antenna.tolist()))
