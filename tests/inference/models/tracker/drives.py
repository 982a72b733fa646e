"""Simulated drives as the tracker sees them, and ways to run it over them."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from beamtrack_collector.lab.simulation import simulate
from beamtrack_inference.core.dataset import segments, split
from beamtrack_inference.core.estimator import Estimates, Verdict, Window
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.observations import Inputs
from beamtrack_inference.models.tracker.storage import load
from beamtrack_inference.models.tracker.training import fit_both


def drive(seconds, **options):
    made = simulate(seconds, **options)
    inputs = Inputs.heard_in([made.sweeps])
    (segment,) = segments(
        inputs.observe(made.sweeps), made.poses["robot1"], made.odometry["robot1"]
    )
    return inputs, segment


def trained(inputs, segment, effort=0.02, seed=0):
    dataset, options = split(inputs, [segment]), Options("tracker", effort=effort, seed=seed)
    return fit_both(dataset, options, lambda *_: None)[1]


@cache
def roaming_weights():
    return trained(*drive(900, seed=1, route="roam", routers=3, rate=1.5), effort=0.3)


@cache
def roaming():
    """A tracker for the whole room, and a later drive in it."""
    return load(roaming_weights()), drive(100, seed=2, route="roam", routers=3, rate=1.5)[1]


def without_odometry(segment):
    return replace(segment, odometry=segment.odometry[:0])


def changed(segment, **columns):
    return replace(segment, sweeps=replace(segment.sweeps, **columns))


class Answer(NamedTuple):
    estimates: Estimates
    verdict: Verdict


def follow(tracker, segment, every=1, follower=None):
    """The answer at every so many arrivals."""
    sweeps, answers, follower = segment.sweeps, [], follower or tracker.follower()
    for arrival in np.unique(sweeps.arrival)[every - 1 :: every]:
        arrived = sweeps[sweeps.arrival <= arrival]
        newest = arrived.time[-1]
        odometry = segment.odometry.between(newest - 60, arrival)
        answers.append(
            Answer(*follower.follow(Window(arrived.between(newest - 30, newest), odometry)))
        )
    return answers


def misses(forecasts, segment, row=0):
    """The distance from the truth of one row of each forecast."""
    times = np.array([forecast.estimates.time[row] for forecast in forecasts])
    places = np.array([forecast.estimates.xy[row] for forecast in forecasts])
    distances = np.hypot(*(places - segment.poses.at(times).xy).T)
    return distances[~np.isnan(distances)]


def live_miss(tracker, segment, skip=25):
    return misses(follow(tracker, segment), segment)[skip:].mean()
