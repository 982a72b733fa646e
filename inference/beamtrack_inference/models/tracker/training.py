"""Train a tracker: learn both likelihoods and the motion, and keep what tracks best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from beamtrack_collector.progress import Progress
from beamtrack_collector.records import Floats
from beamtrack_inference.core.dataset import Dataset, Segment
from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.threads import one_thread
from beamtrack_inference.models.tracker.choosing import Trial
from beamtrack_inference.models.tracker.filter import Filter
from beamtrack_inference.models.tracker.latency import backdated, find_latency
from beamtrack_inference.models.tracker.likelihood import Likelihood
from beamtrack_inference.models.tracker.map_fitting import MapRecipe
from beamtrack_inference.models.tracker.motion import Library
from beamtrack_inference.models.tracker.motion_fitting import fit_library
from beamtrack_inference.models.tracker.odometry import Wheels
from beamtrack_inference.models.tracker.radio_map import RadioMap
from beamtrack_inference.models.tracker.ray_fitting import fit_rays
from beamtrack_inference.models.tracker.rays import Rays
from beamtrack_inference.models.tracker.runtime import Tracker, load, save
from beamtrack_inference.models.tracker.samples import Samples
from beamtrack_inference.models.tracker.survey import MIN_SWEEPS, Survey
from beamtrack_inference.models.tracker.tuning import Tuning

AUDITION_EFFORT = 0.1
"""Rays are first fitted this roughly, to see whether they beat a map."""
AUDITION_GRACE = 1.5
"""They may be this much worse, since they will improve, and hold away from the route."""
TRIAL_SWEEPS, MIN_TRIAL_SWEEPS = 4000, 200
MAX_REPEATS = 4
FOLDS, FOLD_SECONDS = 6, 30.0


Changes = list[dict[str, Any]]


def _each(name: str, *values: float) -> Changes:
    return [{name: value} for value in values]


RAY_TUNING = Tuning()
ON_ROUTE: dict[str, Any] = {"route": True, "noise": 0.4}
ROUTE_PRESENCE = 0.5
RAY_CHANGES = [*_each("temper", 0.35, 0.2), *_each("noise", 0.4, 1.0, 2.5)]
MAP_TUNING = Tuning(
    particles=1000,
    radius=2.5,
    temper=0.3,
    presence=0.1,
    search_odds=-4.0,
    search_every=60,
    noise=4.0,
    blur=0.5,
)
MAP_CHANGES = [
    {"presence": 0.5, "noise": 8.0},
    *_each("temper", 0.1, 0.04, 0.6),
    *_each("presence", 0.03, 0.5),
    *_each("noise", 1.0, 2.5),
]


@one_thread()
def fit(dataset: Dataset, options: Options, progress: Progress) -> Weights:
    lessons, effort = _Lessons(dataset, options), options.effort
    if not lessons.heading:
        return _with_map(lessons, progress)
    progress(0, "finding the routers")
    rays = lessons.rays(min(effort, AUDITION_EFFORT), lambda _: None)
    if not lessons.beats_map(rays):
        return _with_map(lessons, progress)
    if effort > AUDITION_EFFORT:
        rays = lessons.rays(effort, _stage(progress, 0.2, 0.5, "tracing reflections"))
    trial = lessons.trial(rays)
    tuning, driven = _tune(trial, RAY_TUNING, [ON_ROUTE], RAY_CHANGES, effort, progress)
    tracker = Tracker(replace(trial.engine, tuning=tuning, driven=driven), lessons.origin, 0.0)
    routers = lessons.routers(rays)
    return save(tracker, {"likelihood": "rays", "follows_route": tuning.route, "routers": routers})


def _with_map(lessons: "_Lessons", progress: Progress) -> Weights:
    dataset, options = lessons.dataset, lessons.options
    if latency := find_latency(dataset.train, lessons.origin, heading=lessons.heading):
        lessons = _Lessons(backdated(dataset, latency), options)
    recipe, thorough = lessons.recipe, options.effort > AUDITION_EFFORT
    progress(0.3, "cross-validating the map")
    trial = lessons.crossed(recipe) if thorough else lessons.trial(recipe.fit(lessons.samples))
    tuning, driven = _tune(trial, MAP_TUNING, [], MAP_CHANGES, options.effort, progress)

    def error(trial: Trial) -> float:
        errors = np.array([trial.error(tuning), replace(trial, odometry=True).error(driven)])
        return float(np.log(errors[np.isfinite(errors)] + 1e-3).sum())

    unblended = replace(recipe, smoothed_share=0.0)
    if thorough and error(lessons.crossed(unblended)) < error(trial):
        recipe = unblended
    engine = replace(
        lessons.trial(recipe.fit(lessons.samples)).engine, tuning=tuning, driven=driven
    )
    findings = {"likelihood": "radio map", "latency": latency}
    weights = save(Tracker(engine, lessons.origin, latency), findings)
    return replace(weights, settings=weights.settings | recipe.notes())


def _tune(
    trial: Trial, start: Tuning, first: Changes, changes: Changes, effort: float, progress: Progress
) -> tuple[Tuning, Tuning]:
    """The settings without odometry and with it. Only `first` is tried at any effort."""
    changes = changes[: int(20 * effort)]
    tuning = trial.choose(start, first + changes, _stage(progress, 0.5, 0.7, "tuning the filter"))
    if effort > AUDITION_EFFORT:
        report = _stage(progress, 0.7, 0.8, "tuning the smoother")
        tuning = replace(trial, smoothed=True).choose(tuning, _each("hindsight", 0.6, 0.3), report)
    presence = ROUTE_PRESENCE if tuning.route else start.presence
    driven = replace(start, noise=1.0, route=tuning.route, presence=presence)
    if trial.engine.wheels:
        report = _stage(progress, 0.8, 0.95, "tuning for odometry")
        driven = replace(trial, odometry=True).choose(driven, changes, report)
    return tuning, replace(driven, radius=tuning.radius)


def _stage(progress: Progress, start: float, end: float, words: str) -> Callable[[float], None]:
    return lambda share: progress(start + share * (end - start), words)


@one_thread()
def refit(weights: Weights, dataset: Dataset, options: Options, progress: Progress) -> Weights:
    """Add the validation data to the motion library and to a map, which need every place."""
    tracker = load(weights)
    engine, heading = tracker.engine, tracker.uses_odometry
    engine = replace(engine, library=fit_library(dataset.whole, tracker.origin, heading=heading))
    if isinstance(engine.likelihood, RadioMap):
        recipe = MapRecipe.noted(weights.settings, engine.library.bounds, engine.shape[0])
        whole = backdated(dataset, tracker.latency).whole
        samples = Samples.of(whole, tracker.origin, heading=heading)
        engine = replace(engine, likelihood=recipe.fit(samples))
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
    def heading(self) -> bool:
        yaw = np.concatenate([segment.poses.yaw for segment in self.dataset.train])
        return bool(np.isfinite(yaw).mean() > 0.5)

    @cached_property
    def samples(self) -> Samples:
        return Samples.of(self.dataset.train, self.origin, heading=self.heading)

    @cached_property
    def library(self) -> Library:
        return fit_library(self.dataset.train, self.origin, heading=self.heading)

    @cached_property
    def recipe(self) -> MapRecipe:
        channels, options = len(self.dataset.inputs.channels), self.options
        bounds = self.library.bounds
        return MapRecipe.learn(self.samples, bounds, channels, options.effort, options.seed)

    @cached_property
    def surveys(self) -> list[Survey | None]:
        """None for a channel with too few sweeps."""
        channels = range(len(self.dataset.inputs.channels))
        parts = (self.samples[self.samples.channel == channel] for channel in channels)
        return [Survey.of(part) if len(part) >= MIN_SWEEPS else None for part in parts]

    def rays(self, effort: float, progress: Callable[[float], None]) -> Rays:
        routers = np.array([found.position if found else (0, 0) for found in self.surveys])
        return fit_rays(self.samples, routers, effort, self.options.seed, progress)

    def routers(self, rays: Rays) -> dict[str, dict[str, float]]:
        """Each router's position, by whichever of its channels is the surest."""
        routers: dict[str, dict[str, float]] = {}
        positions = rays.sources[:, 0].astype(np.float64)
        channels = self.dataset.inputs.channels
        for (name, *_), found, position in zip(channels, self.surveys, positions, strict=True):
            error = found.uncertainty(position) if found else np.inf
            if error < routers.get(name, {}).get("uncertainty", np.inf):
                x, y = (position + self.origin).round(3).tolist()
                routers[name] = {"x": x, "y": y, "uncertainty": round(error, 3)}
        return routers

    def beats_map(self, rays: Rays) -> bool:
        mapped = self.trial(self.recipe.fit(self.samples))
        few = _some(mapped.held_out, TRIAL_SWEEPS / 4)
        traced = replace(self.trial(rays), held_out=few)
        error = min(traced.error(RAY_TUNING), traced.error(replace(RAY_TUNING, **ON_ROUTE)))
        return error <= AUDITION_GRACE * replace(mapped, held_out=few).error(MAP_TUNING)

    def trial(self, likelihood: Likelihood, folds: int = 1) -> Trial:
        inputs, options = self.dataset.inputs, self.options
        shape = folds * len(inputs.channels), len(inputs.sectors)
        wheels = Wheels.learn(self.dataset.train) if self.heading else None
        engine = Filter(likelihood, self.library, wheels, Tuning(), Tuning(), shape, options.seed)
        held_out = _some(self.dataset.validation, TRIAL_SWEEPS * min(options.effort, 1))
        return Trial(engine, self.origin, held_out)

    def crossed(self, recipe: MapRecipe) -> Trial:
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
        samples = Samples.of(relabelled, self.origin, heading=self.heading)
        fold, channel = np.divmod(samples.channel, channels)
        others = [fold != index for index in range(FOLDS)]
        maps = recipe.fit_parts(replace(samples, channel=channel), others)
        budget = TRIAL_SWEEPS * min(self.options.effort, 1)
        repeats = int(np.clip(budget // len(samples), 1, MAX_REPEATS))
        return replace(self.trial(maps, FOLDS), held_out=_some(relabelled, budget), repeats=repeats)


def _some(segments: Sequence[Segment], sweeps: float) -> list[Segment]:
    """Evenly spaced segments, cut short, with about so many sweeps in all."""
    sweeps = max(sweeps, MIN_TRIAL_SWEEPS)
    share = sweeps / max(sum(len(segment.sweeps) for segment in segments), 1)
    # Many short pieces would try nothing but the start.
    chosen = segments[:: max(round(share**-0.5), 1)]
    share = sweeps / max(sum(len(segment.sweeps) for segment in chosen), 1)
    return [segment.cut(slice(int(len(segment.sweeps) * share) + 1)) for segment in chosen]
