"""One training of one variant, and everything that the DDND paper's studies measure on it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Flags, Floats, pose_times, runs
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.model import Model
from beamtrack_inference.core.odometry import NO_ODOMETRY
from beamtrack_inference.experiments.cache import run_key
from beamtrack_inference.running.fixes import Job, Memory, solve
from beamtrack_inference.scoring.scores import Errors
from beamtrack_inference.training.fitting import fit_unchecked
from beamtrack_inference.training.gathering import Material, gather

TEST_SHARE = 0.1
CORNER_SHARE = 1 / 3
"""A cropped corner is this share of the route's width and of its height."""
CORNERS = {"top left": (0, 1), "top right": (1, 1), "bottom left": (0, 0), "bottom right": (1, 0)}
LATENT_WINDOWS = 3


@dataclass(frozen=True)
class Data:
    material: Material
    test: list[Segment]
    other_day: list[Segment]

    @classmethod
    def read(cls, train: Sequence[Path], test: Path | None, other_day: Path | None) -> Self:
        """Without a test recording, the last tenth of the sweeps is held out, as in the paper."""
        material = gather(train)
        tested = gather([test], like=material).segments if test else []
        if not test:
            times = np.concatenate([segment.sweeps.time for segment in material.segments])
            edge = np.quantile(times, 1 - TEST_SHARE)
            tested = [p for s in material.segments for p in _keep(s, s.sweeps.time > edge)]
            kept = [p for s in material.segments for p in _keep(s, s.sweeps.time <= edge)]
            material = replace(material, segments=kept)
        return cls(
            material, tested, gather([other_day], like=material).segments if other_day else []
        )

    @cached_property
    def digest(self) -> str:
        """Of all that was read. The notes only name the files, which may move."""
        return str(joblib.hash((replace(self.material, notes=[]), self.test, self.other_day)))

    def in_corner(self, corner: str, xy: Floats) -> Flags:
        route = np.concatenate([segment.poses.xy for segment in self.material.segments])
        share = (xy - route.min(axis=0)) / np.maximum(np.ptp(route, axis=0), 1e-9)
        inward = np.where(CORNERS[corner], 1 - share, share)
        return np.asarray((inward < CORNER_SHARE).all(axis=1))

    def without(self, corner: str) -> Material:
        """The training data less every sweep and pose in the corner."""
        kept = []
        for segment in self.material.segments:
            visits = segment.poses.time[self.in_corner(corner, segment.poses.xy)]
            time = segment.sweeps.time
            # A visit between two sweeps cuts the segment too, or its poses would be learnt.
            entered = np.searchsorted(visits, time - 0.2)
            outside = entered == np.searchsorted(visits, time + 0.2)
            for rows in runs(entered.astype(np.float64), gap=0.5):
                kept += _keep(segment.cut(rows), outside[rows])
        if not kept:
            raise BeamtrackError(f"no data is left without the {corner} corner")
        return replace(self.material, segments=kept)


def _keep(segment: Segment, wanted: Flags) -> list[Segment]:
    rows = np.flatnonzero(wanted)
    pieces = [rows[run] for run in runs(rows.astype(np.float64), gap=1)]
    return [segment.cut(slice(piece[0], piece[-1] + 1)) for piece in pieces if len(piece) > 1]


@dataclass(frozen=True)
class Trial:
    options: Options
    corner: str | None = None

    def key(self, data: Data) -> str:
        return run_key(f"{self.options.kind}-seed{self.options.seed}", self, data.digest)

    def perform(self, data: Data, folder: Path) -> None:
        model = fit_unchecked(
            data.without(self.corner) if self.corner else data.material, self.options
        )
        model.save(folder / "trained.model")
        # The paper has no odometry, so no model gets any here.
        parts = {"test": data.test, "day": [] if self.corner else data.other_day}
        found = {
            f"{name}-{how}": Errors.on(model, segments, smooth=how == "smooth", odometry=False)
            for name, segments in parts.items()
            for how in ("smooth", "live")
        }
        if self.corner:
            found = {name: e[data.in_corner(self.corner, e.truth)] for name, e in found.items()}
        elif (self.options.kind, self.options.recipe) == ("ddnd", "paper"):
            found["ahead"] = _ahead(model, data.test)
            np.savez(folder / "latent.npz", **_latent(model, data.test))
        for name, errors in found.items():
            np.savez(folder / f"{name}.npz", **asdict(errors))


def _windows(segments: Sequence[Segment], length: float) -> list[Segment]:
    """Windows that do not overlap, each with the poses of its whole segment."""
    found = []
    for segment in segments:
        number = (segment.sweeps.time - segment.start) // length
        found += [replace(segment, sweeps=segment.sweeps[rows]) for rows in runs(number, gap=0.5)]
    return found


def _ahead(model: Model, segments: Sequence[Segment]) -> Errors:
    """Errors over the window that follows each window (the paper's table V)."""
    length = model.estimator.context
    windows = _windows(segments, length)
    jobs = [Job.at(w.sweeps.arrival.max(), w.sweeps, NO_ODOMETRY, Memory()) for w in windows]
    parts = []
    for window, fix in zip(windows, solve(model, jobs), strict=True):
        times = pose_times(fix.newest, fix.newest + length)
        parts.append(Errors.of([fix.at(times, NO_ODOMETRY)], window.poses))
    return Errors.concatenate(parts)


def _latent(model: Model, segments: Sequence[Segment]) -> dict[str, Any]:
    """A few windows' latent trajectories beside their estimates and truth (figure 14)."""
    estimator: Any = model.estimator
    windows = [w for w in _windows(segments, estimator.context) if w.end - w.start > 1]
    arrays = {}
    picks = np.linspace(0, len(windows) - 1, min(LATENT_WINDOWS, len(windows)), dtype=int)
    for place, index in enumerate(picks):
        window = windows[index]
        times = pose_times(window.start, window.end)
        estimate = estimator.smooth(window.sweeps, NO_ODOMETRY, times).xy
        latent = estimator.latent(window.sweeps, times)[:, :3]
        arrays[f"window{place}"] = np.hstack([window.poses.at(times).xy, estimate, latent])
    return arrays


def read_errors(folder: Path, name: str) -> Errors:
    with np.load(folder / f"{name}.npz") as arrays:
        return Errors(**arrays)
