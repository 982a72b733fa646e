"""Train a tracker: learn both likelihoods and the motion, and keep what tracks best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from beamtrack_collector.records import Floats
from beamtrack_inference.dataset import Dataset, Segment
from beamtrack_inference.estimator import Weights
from beamtrack_inference.kinds import Options, Progress
from beamtrack_inference.tracker.choosing import Trial, choose, live_error
from beamtrack_inference.tracker.filter import Filter
from beamtrack_inference.tracker.likelihood import Likelihood
from beamtrack_inference.tracker.map_fitting import MapRecipe
from beamtrack_inference.tracker.motion import Library
from beamtrack_inference.tracker.motion_fitting import fit_library
from beamtrack_inference.tracker.odometry import Wheels
from beamtrack_inference.tracker.radio_map import RadioMap
from beamtrack_inference.tracker.ray_fitting import fit_rays
from beamtrack_inference.tracker.rays import Rays
from beamtrack_inference.tracker.runtime import Tracker, load, save
from beamtrack_inference.tracker.samples import Samples
from beamtrack_inference.tracker.survey import MIN_SWEEPS, Survey
from beamtrack_inference.tracker.tuning import Tuning

AUDITION_EFFORT = 0.1
TRIAL_SWEEPS = 4000
FOLDS, FOLD_SECONDS = 6, 30.0
RAY_CHOICES: list[dict[str, Any]] = [
    {"route": True},
    {"temper": 0.5},
    {"temper": 0.25},
    {"noise": 0.5},
    {"noise": 2.0},
    {"switching": 0.5},
    {"switching": 2.0},
]
MAP_CHOICES: list[dict[str, Any]] = [
    {"temper": 0.1},
    {"temper": 0.6},
    {"route": True},
    {"presence": 0.5},
    {"noise": 4.0},
]
ODOMETRY_CHOICES: list[dict[str, Any]] = [{"odometry_noise": 2.0}, {"odometry_noise": 4.0}]


def fit(dataset: Dataset, options: Options, progress: Progress) -> Weights:
    def stage(start: float, end: float, words: str) -> Callable[[float], None]:
        progress(start, words)
        return lambda share: progress(start + share * (end - start), words)

    lessons, effort = _Lessons(dataset, options), options.effort
    held_out = _some(dataset.validation, TRIAL_SWEEPS * min(effort, 1))
    stage(0, 0.15, "mapping the signal")
    mapped = lessons.tracker(lessons.recipe.fit(lessons.samples), lessons.map_tuning)
    rays = None
    if lessons.heading:
        stage(0.15, 0.25, "finding the routers")
        rays = lessons.rays(min(effort, AUDITION_EFFORT), lambda _: None)
        few = _some(held_out, TRIAL_SWEEPS / 4)
        errors = [
            live_error([Trial(tracker, few)], tracker.engine.tuning, odometry=False)
            for tracker in (lessons.tracker(rays, Tuning(route=True)), mapped)
        ]
        rays = rays if errors[0] < errors[1] else None
    if rays:
        if effort > AUDITION_EFFORT:
            rays = lessons.rays(effort, stage(0.25, 0.6, "tracing reflections"))
        tracker, choices = lessons.tracker(rays, Tuning()), RAY_CHOICES
        trials = [Trial(tracker, held_out)]
    else:
        tracker, choices = mapped, MAP_CHOICES
        trials = [lessons.crossed()] if effort >= 0.5 else [Trial(tracker, held_out)]

    report = stage(0.6, 0.9, "tuning the filter")
    tuning = choose(trials, tracker.engine.tuning, choices[: int(20 * effort) + 1], report)
    report = stage(0.9, 1, "tuning for odometry")
    tuning = choose(trials, tuning, ODOMETRY_CHOICES[: int(10 * effort)], report, odometry=True)
    findings = {"likelihood": "rays" if rays else "radio map", "follows_route": tuning.route}
    weights = save(tracker.tuned(tuning), findings | (lessons.survey(rays) if rays else {}))
    return weights if rays else replace(weights, settings=weights.settings | lessons.recipe.notes())


def refit(weights: Weights, dataset: Dataset, options: Options, progress: Progress) -> Weights:
    """Add the validation data to the motion library and to a map, which need every place."""
    tracker = load(weights)
    engine = tracker.engine
    poses = [segment.poses for segment in dataset.whole]
    engine = replace(
        engine, library=fit_library(poses, tracker.origin, heading=bool(engine.wheels))
    )
    if isinstance(engine.likelihood, RadioMap):
        recipe = MapRecipe.noted(weights.settings, engine.library.bounds, engine.shape[0])
        engine = replace(engine, likelihood=recipe.fit(Samples.of(dataset.whole, tracker.origin)))
    return save(replace(tracker, engine=engine), weights.findings)


@dataclass(frozen=True)
class _Lessons:
    """What the training data teaches, each part learnt when it is first needed."""

    dataset: Dataset
    options: Options

    @cached_property
    def origin(self) -> Floats:
        xy = np.concatenate([segment.poses.xy for segment in self.dataset.whole])
        return np.asarray((xy.min(axis=0) + xy.max(axis=0)) / 2)

    @cached_property
    def samples(self) -> Samples:
        return Samples.of(self.dataset.train, self.origin)

    @cached_property
    def heading(self) -> bool:
        return bool(np.isfinite(self.samples.pose[:, 2]).mean() > 0.5)

    @cached_property
    def library(self) -> Library:
        poses = [segment.poses for segment in self.dataset.train]
        return fit_library(poses, self.origin, heading=self.heading)

    @cached_property
    def wheels(self) -> Wheels | None:
        return Wheels.learn(self.dataset.train) if self.heading else None

    @cached_property
    def recipe(self) -> MapRecipe:
        channels, options = len(self.dataset.inputs.channels), self.options
        bounds = self.library.bounds
        return MapRecipe.learn(self.samples, bounds, channels, options.effort, options.seed)

    @cached_property
    def map_tuning(self) -> Tuning:
        return Tuning(particles=1000, radius=1.5, temper=0.3, presence=0.1)

    @cached_property
    def surveys(self) -> list[Survey | None]:
        """None for a channel with too few sweeps."""
        channels = range(len(self.dataset.inputs.channels))
        parts = (self._headed[self._headed.channel == channel] for channel in channels)
        return [Survey.of(part) if len(part) >= MIN_SWEEPS else None for part in parts]

    @cached_property
    def _headed(self) -> Samples:
        return self.samples[np.isfinite(self.samples.pose[:, 2])]

    def rays(self, effort: float, progress: Callable[[float], None]) -> Rays:
        routers = np.array([found.position if found else (0, 0) for found in self.surveys])
        return fit_rays(self._headed, routers, effort, self.options.seed, progress)

    def survey(self, rays: Rays) -> dict[str, Any]:
        routers: dict[str, dict[str, float]] = {}
        positions = rays.sources[:, 0].astype(np.float64)
        channels = self.dataset.inputs.channels
        for (name, _), found, position in zip(channels, self.surveys, positions, strict=True):
            error = found.uncertainty(position) if found else np.inf
            if error < routers.get(name, {}).get("uncertainty", np.inf):
                x, y = (position + self.origin).round(3).tolist()
                routers[name] = {"x": x, "y": y, "uncertainty": round(error, 3)}
        return {"routers": routers}

    def tracker(self, likelihood: Likelihood, tuning: Tuning, folds: int = 1) -> Tracker:
        inputs = self.dataset.inputs
        shape = folds * len(inputs.channels), len(inputs.sectors)
        engine = Filter(likelihood, self.library, self.wheels, tuning, shape, self.options.seed)
        return Tracker(engine, self.origin)

    def crossed(self) -> Trial:
        """All the data, each half minute of it tracked on a map that was made without it.

        The validation part of a short recording is too small, and too cut up, to choose by.
        """
        whole, channels = self.dataset.whole, len(self.dataset.inputs.channels)
        lengths = np.array([segment.end - segment.start for segment in whole])
        seconds = min(FOLD_SECONDS, lengths.sum() / FOLDS)
        relabelled = []
        for segment, before in zip(whole, lengths.cumsum() - lengths, strict=True):
            sweeps = segment.sweeps
            fold = ((before + sweeps.time - segment.start) // seconds % FOLDS).astype(np.int64)
            sweeps = replace(sweeps, channel=sweeps.channel + fold * channels)
            relabelled.append(replace(segment, sweeps=sweeps))
        samples = Samples.of(relabelled, self.origin)
        fold, channel = np.divmod(samples.channel, channels)
        others = [fold != index for index in range(FOLDS)]
        tracker = self.tracker(
            self.recipe.fit_parts(replace(samples, channel=channel), others), self.map_tuning, FOLDS
        )
        return Trial(tracker, _some(relabelled, TRIAL_SWEEPS))


def _some(segments: Sequence[Segment], sweeps: float) -> list[Segment]:
    """The start of each segment, with about so many sweeps in all."""
    share = max(sweeps, 150) / max(sum(len(segment.sweeps) for segment in segments), 1)
    return [segment.cut(slice(int(len(segment.sweeps) * share) + 1)) for segment in segments]
