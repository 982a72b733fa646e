import gc
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from beamtrack_collector.records import Poses, Sweeps
from beamtrack_inference.core.model import load_model
from beamtrack_inference.models.tracker.filter import Filter
from beamtrack_inference.running import locator as module
from beamtrack_inference.running.locator import Locator, OutOfRangeError, UnknownStationError
from tests.services import sweeps_until

NOW = 1.8e9


@pytest.fixture
def locator(knn_file):
    return Locator(load_model(knn_file), now=lambda: NOW)


def test_the_horizon_reaches_60_seconds_back_and_5_ahead(locator):
    locator.add_sweeps(sweeps_until(NOW, seconds=100))
    assert [locator.position("robot1", NOW + t).time for t in (-60, 5)] == [NOW - 60, NOW + 5]
    for seconds in (-60.1, 5.1, np.nan):
        with pytest.raises(OutOfRangeError, match=r"^at: "):
            locator.position("robot1", NOW + seconds)


def test_a_past_position_uses_nothing_that_came_later(locator):
    sweeps = sweeps_until(NOW)
    locator.add_sweeps(sweeps[:10])
    then = locator.position("robot1", sweeps.time[9] + 1e-4)
    locator.add_sweeps(sweeps[10:])
    assert locator.position("robot1", then.time) == then


def test_a_reset_station_warms_up_and_its_old_sweeps_stay_forgotten(locator):
    sweeps = sweeps_until(NOW, seconds=3)
    locator.add_sweeps(sweeps[:-3])
    locator.reset("robot1")
    locator.add_sweeps(sweeps[:-2])
    assert locator.position("robot1", sweeps.time[-3]).status == "warming_up"
    locator.add_sweeps(sweeps)
    assert locator.position("robot1").age == 0
    assert len(locator.histories["robot1"].sweeps) == 3


def test_a_reset_with_a_pose_starts_from_there(locator):
    locator.add_sweeps(sweeps_until(NOW, seconds=3))
    locator.reset("robot1", np.array([1.0, 2.0, 0.5]))
    position = locator.position("robot1")
    assert (position.x, position.y, position.yaw, position.status) == (1, 2, 0.5, "warming_up")


def test_stations_are_limited_and_silent_ones_make_room(locator, monkeypatch):
    monkeypatch.setattr(module, "MAX_STATIONS", 2)
    monkeypatch.setattr(module, "LOST_AFTER", 200)
    for name in "abc":
        locator.add_sweeps(sweeps_until(NOW, 2, name))
    assert [station.id for station in locator.stations()] == ["a", "b"]
    locator.histories["a"].heard -= 201
    locator.add_sweeps(sweeps_until(NOW, 2, "c"))
    assert [station.id for station in locator.stations()] == ["b", "c"]


@pytest.mark.parametrize("live", [True, False])
def test_only_a_live_backlog_is_thinned_to_the_newest_sweeps(locator, monkeypatch, live):
    taken, step, sweeps = [], Filter.step, sweeps_until(NOW)
    monkeypatch.setattr(module, "LIVE_SWEEPS", 20)
    monkeypatch.setattr(Filter, "step", lambda *args: taken.append(args[2]) or step(*args))
    for name in "ab":
        locator.merge(locator.admit(name), sweeps)
    locator.update(every_arrival=not live)
    assert taken == 2 * (sweeps[-10:] if live else sweeps).arrival.tolist()
    assert locator.counts["thinned"] == 2 * live
    assert locator.position("b").age == 0


def test_a_silent_station_expires(locator):
    locator.add_sweeps(sweeps_until(NOW))
    locator.histories["robot1"].heard -= module.EXPIRY_SECONDS + 1
    locator.expire()
    with pytest.raises(UnknownStationError):
        locator.position("robot1")


def test_memory_is_flat_once_the_horizon_is_full(locator):
    sizes = []
    tracemalloc.start()
    for stretch in range(1, 5):
        end = NOW + 100 * stretch
        locator.add_sweeps(sweeps_until(end, seconds=99))
        times = end - np.arange(1000)[::-1] / 10
        locator.add_odometry("robot1", Poses(times, np.zeros((1000, 2)), np.zeros(1000)))
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] < 1.1 * sizes[1]


def test_a_station_that_breaks_the_model_harms_no_other(locator, monkeypatch):
    forecast = locator.model.estimator.forecast

    def brittle(_, windows):
        if any(np.nanmax(window.sweeps.snr) > 500 for window in windows):
            raise FloatingPointError
        return forecast(windows)

    monkeypatch.setattr(type(locator.model.estimator), "forecast", brittle)
    bad = sweeps_until(NOW, 2, "bad")
    locator.add_sweeps(Sweeps.concatenate([replace(bad, snr=bad.snr + 600), sweeps_until(NOW)]))
    assert [station.id for station in locator.stations()] == ["robot1"]
    assert locator.counts["failed"] == len(bad)


def test_odometry_skips_repeats(locator):
    def held(*rows):
        locator.add_odometry("robot1", Poses.from_rows(rows))
        return locator.histories["robot1"].odometry.time.tolist()

    assert held([1, 50, 0, 0], [1.001, 50, 0, 0], [1.1, 50.1, 0, 0]) == [1, 1.1]
    assert held([1.05, 50, 0, 0], [1.1, 50, 0, 0], [1.2, 50.2, 0, 0]) == [1, 1.1, 1.2]


def test_stations_that_threads_add_at_once_are_all_kept(locator, monkeypatch):
    history = module.History
    monkeypatch.setattr(module, "History", lambda heard: time.sleep(0.01) or history(heard))
    names = [f"robot{number}" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(locator.admit, names))
    assert sorted(locator.histories) == names
