"""Train a tracker: fit the radio field and the motion, and see whether the route repeats."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from beamtrack_collector.progress import Progress
from beamtrack_inference.core.dataset import Dataset, Segment, some_of
from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.odometry import NO_ODOMETRY, top_speed
from beamtrack_inference.core.threads import one_thread
from beamtrack_inference.field.fitting import FieldFit
from beamtrack_inference.field.interface import Field
from beamtrack_inference.models.tracker.filter import Filter
from beamtrack_inference.models.tracker.motion_fitting import fit_library, repeats_route
from beamtrack_inference.models.tracker.particles import YAW
from beamtrack_inference.models.tracker.runtime import Tracker
from beamtrack_inference.models.tracker.setup import Setup
from beamtrack_inference.models.tracker.storage import save
from beamtrack_inference.models.tracker.tuning import (
    BEAMS,
    LEAST_VARIANCE,
    Tunings,
    for_strengths,
    on_route,
)
from beamtrack_inference.models.tracker.wheels import Wheels

TRIAL_SWEEPS, MIN_TRIAL_SWEEPS = 1000, 60
GAIN = 0.88
"""Other settings must bring the error down to this share, since trials are noisy."""
PLACE_ERRORS, MAP_BIAS = 1.5, 0.7
"""On a map, in typical errors: the least radius of a place, and what no amount of driving mends."""


@one_thread()
def fit_both(
    dataset: Dataset, options: Options, progress: Progress, label_variance: float = 0.0
) -> tuple[Weights, Weights]:
    """The tracker that has not seen the validation part, and the one that has seen everything."""
    progress(0, "finding the routers")
    fit = FieldFit(dataset, options.effort, options.seed)
    field = fit.fit(lambda share: progress(0.1 + 0.5 * share, "fitting the radio field"))
    progress(0.6, "trying the filter")
    if fit.beams:
        tunings = on_route(BEAMS) if repeats_route(fit.dataset) else BEAMS
        tracker = _assemble(fit, field, fit.dataset.train, tunings, options.seed)
    else:
        tracker, error = _tried_on_map(fit, field, options)
        tunings = tracker.setup.free, tracker.setup.driven
        label_variance += (MAP_BIAS * error) ** 2
    progress(0.8, "taking in the validation part")
    final = _assemble(fit, fit.absorb(), fit.dataset.whole, tunings, options.seed)
    findings = _findings(fit) | {"follows_route": tunings[0].route}
    first, last = (
        save(replace(each, least_variance=LEAST_VARIANCE + label_variance), findings)
        for each in (tracker, final)
    )
    return first, last


def _tried_on_map(fit: FieldFit, field: Field, options: Options) -> tuple[Tracker, float]:
    """The tracker with the settings that suit a map, and its typical error on validation."""
    heard = np.isfinite(fit.samples("train").snr).sum(axis=1).mean()
    sweeps = max(TRIAL_SWEEPS * min(options.effort, 1), MIN_TRIAL_SWEEPS)
    held_out, tunings = some_of(fit.dataset.validation, sweeps), for_strengths(heard)
    tracker = _assemble(fit, field, fit.dataset.train, tunings, options.seed)
    error, bolder = _typical_error(tracker, held_out), for_strengths(heard, boost=3)
    if (
        bolder != tunings
        and (less := _typical_error(_tuned(tracker, bolder), held_out)) < GAIN * error
    ):
        tunings, error = bolder, less
    radius = max(PLACE_ERRORS * error, tunings[0].radius)
    return _tuned(
        tracker, (replace(tunings[0], radius=radius), replace(tunings[1], radius=radius))
    ), error


def _assemble(
    fit: FieldFit, field: Field, runs: Sequence[Segment], tunings: Tunings, seed: int
) -> Tracker:
    library = fit_library(runs, fit.origin, heading=fit.heading)
    wheels = Wheels.learn(runs) if fit.heading else None
    setup = Setup(
        fit.dataset.inputs,
        field,
        library,
        wheels,
        top_speed(library.typical.item(0)),
        *tunings,
        seed,
    )
    return Tracker(setup, fit.origin, fit.latency, LEAST_VARIANCE)


def _tuned(tracker: Tracker, tunings: Tunings) -> Tracker:
    return replace(tracker, setup=replace(tracker.setup, free=tunings[0], driven=tunings[1]))


def _typical_error(tracker: Tracker, segments: Sequence[Segment]) -> float:
    """At the sweeps, without odometry; 0 if there is none to score.

    It is the squared mean of roots, so that one unlucky start does not decide.
    """
    distances = []
    for segment in segments:
        sweeps, places = segment.sweeps, []
        times = sweeps.time - tracker.latency
        station = Filter(tracker.setup, times.item(0))
        for time, channel, snr in zip(
            times.tolist(), sweeps.channel.tolist(), sweeps.snr, strict=True
        ):
            station.step(time, time, NO_ODOMETRY, (channel, snr))
            places.append(station.clouds[0].centre[:YAW] + tracker.origin)
        distances += np.hypot(*(places - segment.poses.at(times).xy).T).tolist()
    known = [distance**0.5 for distance in distances if distance >= 0]
    return float(np.mean(known) ** 2) if known else 0.0


def _findings(fit: FieldFit) -> dict[str, Any]:
    if not fit.beams:
        return {"field": "signal strengths", "latency": fit.latency}
    routers = {}
    for name, (place, error) in fit.beams.survey().items():
        x, y = (place + fit.origin).round(3).tolist()
        routers[name] = {"x": x, "y": y, "uncertainty": round(error, 3)}
    forwards, left = fit.beams.rays.tables.antenna.astype(float).round(3).tolist()
    return {"field": "beams", "routers": routers, "antenna": {"forwards": forwards, "left": left}}
