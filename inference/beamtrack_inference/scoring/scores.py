"""How far a track lies from the reference poses."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from beamtrack_collector.records import Floats, Poses, Rows, wrap_angle
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.core.model import Model
from beamtrack_inference.running.rows import Track
from beamtrack_inference.running.tracks import NO_ODOMETRY, track

CHI2_95 = -2 * np.log(0.05)
"""The squared Mahalanobis radius of the 95% ellipse in two dimensions."""
CALIBRATION_FOLDS = 4
Scores = dict[str, float | int | None]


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

    @classmethod
    def of(cls, pieces: Iterable[Track], reference: Poses) -> Self:
        parts = []
        for piece in pieces:
            truth = reference.at(piece.estimates.time)
            rows = ~np.isnan(truth.xy[:, 0])
            estimates, truth = piece.estimates[rows], truth[rows]
            heading = np.abs(wrap_angle(estimates.yaw - truth.yaw))
            parts.append(cls(truth.time, truth.xy, estimates.xy, heading, estimates.covariance))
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
            np.empty(0), np.empty((0, 2)), np.empty((0, 2)), np.empty(0), np.empty((0, 2, 2))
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

    def calibration(self) -> float:
        """The factor on the covariances that puts 95% of the truth inside the 95% ellipses."""
        return max(float(np.quantile(self.mahalanobis, 0.95) / CHI2_95), 1e-6)

    def cross_calibrated(self) -> Self:
        """Each stretch of time under the factor that the other stretches call for.

        A factor puts 95% inside on the rows that set it, whatever the model, so only other rows
        can tell how well it holds.
        """
        stretch = np.arange(len(self)) * CALIBRATION_FOLDS // len(self)
        factors = np.ones(len(self))
        for held in (stretch == number for number in np.unique(stretch)):
            factors[held] = self[~held].calibration() if not held.all() else 1.0
        return replace(self, covariance=self.covariance * factors[:, None, None])

    def scores(self) -> Scores:
        distance, heading = self.distance, self.heading[~np.isnan(self.heading)]
        area = np.pi * CHI2_95 * np.sqrt(np.linalg.det(self.covariance))
        return {
            "poses": len(self),
            "mean": float(distance.mean()),
            "median": float(np.median(distance)),
            "p90": float(np.quantile(distance, 0.9)),
            "rmse": float(np.sqrt(np.mean(distance**2))),
            "heading_mean": float(heading.mean()) if len(heading) else None,
            "inside_95": float(np.mean(self.mahalanobis <= CHI2_95)),
            "ellipse_area": float(np.median(area)),
        }


def score_table(scores: Mapping[tuple[str, str], Scores]) -> list[list[str]]:
    """A header and one row of text for each model and mode."""
    header = ["model", "mode", "mean m", "median m", "90th m", "RMSE m", "heading"]
    rows = [[*header, "in 95% ellipse", "ellipse m2", "poses"]]
    for (name, how), score in scores.items():
        heading = score["heading_mean"]
        rows.append(
            [
                name,
                how,
                *(f"{score[key]:.3f}" for key in ("mean", "median", "p90", "rmse")),
                "-" if heading is None else f"{np.degrees(heading):.1f} deg",
                "-" if score["inside_95"] is None else f"{score['inside_95']:.1%}",
                "-" if score["ellipse_area"] is None else f"{score['ellipse_area']:.3f}",
                str(score["poses"]),
            ]
        )
    return rows
