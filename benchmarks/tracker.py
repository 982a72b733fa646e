"""An update takes in one sweep and makes the forecast; the slow ones include a search of the whole
room. Times are CPU time. The drives are in the virtual lab, at 1.5 sweeps a second for each router.
A station that was carried off counts as found when the tracker is within 0.5 m of it.
"""

import pickle
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from beamtrack_collector.lab.routes import Route
from beamtrack_collector.lab.simulation import simulate
from beamtrack_collector.records import Poses
from beamtrack_inference.core.dataset import Segment, segments, split
from beamtrack_inference.core.estimator import Estimator, Forecast, Window
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.observations import Inputs
from beamtrack_inference.models.tracker.runtime import load
from beamtrack_inference.models.tracker.training import fit

EFFORT = 0.3
"""The least at which a model has the default size."""
CARRIED, FOUND_METRES, FOUND_SECONDS = 30, 0.5, 5.0


def prepare(route: Route, routers: int) -> tuple[Estimator, Segment]:
    drives = [simulate(s, seed=s, route=route, routers=routers, rate=1.5) for s in (1800, 400)]
    inputs = Inputs.heard_in([drives[0].sweeps])
    train, test = (
        segments(inputs.observe(drive.sweeps), drive.poses["robot1"], drive.odometry["robot1"])
        for drive in drives
    )
    weights = fit(split(inputs, train), Options("tracker", effort=EFFORT), lambda *_: None)
    return load(weights), test[0]


def updates(tracker: Estimator, drive: Segment) -> Iterator[tuple[float, Forecast]]:
    """The CPU milliseconds and the forecast of each sweep."""
    state, sweeps = None, drive.sweeps
    for now in sweeps.time.tolist():
        odometry = drive.odometry.between(now - 30, now)
        window = Window(sweeps.between(now - tracker.context, now), odometry, state)
        start = time.process_time()
        (forecast,) = tracker.forecast([window])
        yield 1000 * (time.process_time() - start), forecast
        state = forecast.state


def errors(forecasts: tuple[Forecast, ...], poses: Poses) -> np.ndarray:
    times = np.array([forecast.estimates.time[0] for forecast in forecasts])
    places = np.array([forecast.estimates.xy[0] for forecast in forecasts])
    return np.hypot(*(places - poses.at(times).xy).T)


def found_again(tracker: Estimator, drive: Segment) -> int:
    """Splice 15 s from one part of the drive to 5 s from another, without odometry."""
    rng, found = np.random.default_rng(0), 0
    for here, there in rng.uniform(drive.start + 15, drive.end - 6, (CARRIED, 2)):
        before = drive.sweeps.between(here - 15, here)
        after = drive.sweeps.between(there, there + FOUND_SECONDS)
        before = replace(before, time=before.time + there - here)
        state = tracker.forecast([Window(before, drive.odometry[:0])])[0].state
        (forecast,) = tracker.forecast([Window(after, drive.odometry[:0], state)])
        found += errors((forecast,), drive.poses)[0] < FOUND_METRES
    return found


def main() -> None:
    print(
        "| Drive | Routers | Odometry | Update: mean ms | median | 99th percentile "
        "| Smoothing, ms a sweep "
        "| Mean error at sweeps, m | Largest state, kB | Found 5 s after being carried off |"
    )
    print("|---" * 10 + "|")
    for route, routers in (("loop", 1), ("roam", 3)):
        tracker, driven = prepare(route, routers)
        for drive in (replace(driven, odometry=driven.odometry[:0]), driven):
            spent, forecasts = zip(*updates(tracker, drive), strict=True)
            start = time.process_time()
            tracker.smooth(drive.sweeps, drive.odometry, drive.poses.time)
            smoothing = 1000 * (time.process_time() - start) / len(spent)
            state = max(len(pickle.dumps(forecast.state)) for forecast in forecasts) / 1000
            found = "" if drive is driven else f"{found_again(tracker, drive)} of {CARRIED}"
            print(
                f"| {route} | {routers} | {'yes' if drive is driven else 'no'} "
                f"| {np.mean(spent):.2f} | {np.median(spent):.2f} | {np.quantile(spent, 0.99):.2f} "
                f"| {smoothing:.2f} | {np.nanmean(errors(forecasts, drive.poses)):.3f} "
                f"| {state:.0f} | {found} |"
            )


if __name__ == "__main__":
    main()
