"""How far a track lies from the reference poses."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from beamtrack_api.answers import TRUSTED
from beamtrack_collector.records import Flags, Floats, Poses, Rows, wrap_angle
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.core.model import Model
from beamtrack_inference.core.odometry import NO_ODOMETRY
from beamtrack_inference.running.rows import Track
from beamtrack_inference.running.tracks import track

CHI2_95 = -2 * np.log(0.05)
"""The squared Mahalanobis radius of the 95% ellipse in two dimensions."""
CHI2_999, MISLEADING_METRES = -2 * np.log(0.001), 0.5
"""A trusted position misleads if it lies outside the 99.9% ellipse, and further off than this."""
Scores = dict[str, float | int | None]
COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "mean": ("mean m", "{:.3f}".format),
    "median": ("median m", "{:.3f}".format),
    "p90": ("90th m", "{:.3f}".format),
    "rmse": ("RMSE m", "{:.3f}".format),
    "heading_mean": ("heading", lambda angle: f"{np.degrees(angle):.1f} deg"),
    "misleading": ("misleading", "{:.1%}".format),
    "available": ("available", "{:.1%}".format),
    "inside_95": ("inside", "{:.1%}".format),
    "slack": ("slack", "{:.1f}".format),
    "poses": ("poses", str),
}


@dataclass(frozen=True, eq=False)
class Errors:
    """One row for every reference pose that a track covers, whatever its status."""

    time: Floats
    truth: Floats
    """(n, 2)"""
    estimate: Floats
    """(n, 2)"""
    heading: Floats
    """(n,) Absolute error; NaN where either side has no heading."""
    covariance: Floats
    trusted: Flags
    """(n,) The status is tracking or coasting."""

    @classmethod
    def of(cls, pieces: Iterable[Track], reference: Poses) -> Self:
        parts = []
        for piece in pieces:
            truth = reference.at(piece.estimates.time)
            rows = ~np.isnan(truth.xy[:, 0])
            estimates, truth = piece.estimates[rows], truth[rows]
            heading = np.abs(wrap_angle(estimates.yaw - truth.yaw))
            trusted = np.isin(piece.status[rows], TRUSTED)
            parts.append(
                cls(truth.time, truth.xy, estimates.xy, heading, estimates.covariance, trusted)
            )
        return cls.concatenate(parts)

    @classmethod
    def on(
        cls, model: Model, segments: Sequence[Segment], *, smooth: bool, odometry: bool = True
    ) -> Self:
        return cls.concatenate(
            [
                cls.of(
                    track(model, s.sweeps, s.odometry if odometry else NO_ODOMETRY, smooth=smooth),
                    s.poses,
                )
                for s in segments
            ]
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        none = cls(
            np.empty(0),
            np.empty((0, 2)),
            np.empty((0, 2)),
            np.empty(0),
            np.empty((0, 2, 2)),
            np.empty(0, bool),
        )
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(p, name) for p in (none, *parts)]) for name in names))

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def distance(self) -> Floats:
        return np.asarray(np.linalg.norm(self.estimate - self.truth, axis=1))

    @property
    def mahalanobis(self) -> Floats:
        """(n,) Squared."""
        miss = self.estimate - self.truth
        return np.asarray(np.einsum("ni,nij,nj->n", miss, np.linalg.inv(self.covariance), miss))

    @property
    def radius(self) -> Floats:
        """(n,) Of a circle with the area of the 95% ellipse."""
        return np.asarray(np.sqrt(CHI2_95) * np.linalg.det(self.covariance) ** 0.25)

    def slack(self) -> float:
        return float(np.median(self.radius) / max(np.median(self.distance), 1e-4))

    def scores(self) -> Scores:
        distance, heading = self.distance, self.heading[~np.isnan(self.heading)]
        squared, trusted = self.mahalanobis, self.trusted
        misleading = trusted & (distance > MISLEADING_METRES) & (squared > CHI2_999)
        return {
            "poses": len(self),
            "mean": float(distance.mean()),
            "median": float(np.median(distance)),
            "p90": float(np.quantile(distance, 0.9)),
            "rmse": float(np.sqrt(np.mean(distance**2))),
            "heading_mean": float(heading.mean()) if len(heading) else None,
            "misleading": float(misleading.mean()),
            "available": float(trusted.mean()),
            "inside_95": float(np.mean(squared[trusted] <= CHI2_95)) if trusted.any() else None,
            "slack": self[trusted].slack() if trusted.any() else None,
            "ellipse_area": float(np.median(np.pi * self.radius**2)),
        }


def score_table(scores: Mapping[tuple[str, str], Scores]) -> list[list[str]]:
    """A header and one row of text for each model and mode."""
    rows = [["model", "mode", *(title for title, _ in COLUMNS.values())]]
    for (name, how), score in scores.items():
        figures = ((score.get(key), form) for key, (_, form) in COLUMNS.items())
        rows.append(
            [name, how, *("-" if value is None else form(value) for value, form in figures)]
        )
    return rows
