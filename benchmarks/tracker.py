"""An update takes in one sweep and makes the forecast; the slow ones include a search of the whole
room. Times are CPU time. The drives are in the virtual lab, at 1.5 sweeps a second for each router.
A station that was carried off counts as found when the tracker is within 0.5 m of it.
"""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from beamtrack_collector.lab.routes import Route
from beamtrack_collector.lab.simulation import simulate
from beamtrack_collector.records import Poses
from beamtrack_inference.core.dataset import Segment, segments, split
from beamtrack_inference.core.estimator import Estimates, Referee, Window
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.observations import Inputs
from beamtrack_inference.models.tracker.storage import load
from beamtrack_inference.models.tracker.training import fit_both

EFFORT = 0.3
"""The least at which a model has the default size."""
CARRIED, FOUND_METRES, FOUND_SECONDS = 30, 0.5, 5.0


def prepare(route: Route, routers: int) -> tuple[Referee, Segment]:
    drives = [simulate(s, seed=s, route=route, routers=routers, rate=1.5) for s in (1800, 400)]
    inputs = Inputs.heard_in([drives[0].sweeps])
    train, test = (
        segments(inputs.observe(drive.sweeps), drive.poses["robot1"], drive.odometry["robot1"])
        for drive in drives
    )
    _, weights = fit_both(split(inputs, train), Options("tracker", effort=EFFORT), lambda *_: None)
    return load(weights), test[0]


def updates(tracker: Referee, drive: Segment) -> Iterator[tuple[float, Estimates]]:
    """The CPU milliseconds and the forecast of each sweep."""
    follower, sweeps = tracker.follower(), drive.sweeps
    for now in sweeps.time.tolist():
        window = Window(sweeps.between(now - 30, now), drive.odometry.between(now - 30, now))
        start = time.process_time()
        forecast, _ = follower.follow(window)
        yield 1000 * (time.process_time() - start), forecast


def errors(forecasts: tuple[Estimates, ...], poses: Poses) -> np.ndarray:
    times = np.array([forecast.time[0] for forecast in forecasts])
    places = np.array([forecast.xy[0] for forecast in forecasts])
    return np.hypot(*(places - poses.at(times).xy).T)


def found_again(tracker: Referee, drive: Segment) -> int:
    """Splice 15 s from one part of the drive to 5 s from another, without odometry."""
    rng, found = np.random.default_rng(0), 0
    for here, there in rng.uniform(drive.start + 15, drive.end - 6, (CARRIED, 2)):
        before = drive.sweeps.between(here - 15, here)
        after = drive.sweeps.between(there, there + FOUND_SECONDS)
        before = replace(before, time=before.time + there - here)
        follower = tracker.follower()
        follower.follow(Window(before, drive.odometry[:0]))
        forecast, _ = follower.follow(Window(after, drive.odometry[:0]))
        found += errors((forecast,), drive.poses)[0] < FOUND_METRES
    return found


def main() -> None:
    print(
        "| Drive | Routers | Odometry | Update: mean ms | median | 99th percentile "
        "| Smoothing, ms a sweep "
        "| Mean error at sweeps, m | Found 5 s after being carried off |"
    )
    print("|---" * 9 + "|")
    for route, routers in (("loop", 1), ("roam", 3)):
        tracker, driven = prepare(route, routers)
        for drive in (replace(driven, odometry=driven.odometry[:0]), driven):
            spent, forecasts = zip(*updates(tracker, drive), strict=True)
            start = time.process_time()
            tracker.smooth(drive.sweeps, drive.odometry, drive.poses.time)
            smoothing = 1000 * (time.process_time() - start) / len(spent)
            found = "" if drive is driven else f"{found_again(tracker, drive)} of {CARRIED}"
            print(
                f"| {route} | {routers} | {'yes' if drive is driven else 'no'} "
                f"| {np.mean(spent):.2f} | {np.median(spent):.2f} | {np.quantile(spent, 0.99):.2f} "
                f"| {smoothing:.2f} | {np.nanmean(errors(forecasts, drive.poses)):.3f} "
                f"| {found} |"
            )


if __name__ == "__main__":
    main()
