import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from beamtrack_collector.records import wrap_angle
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.core.estimator import Window
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.models.tracker import smoothing
from beamtrack_inference.models.tracker.filter import Filter
from tests.inference.models.tracker.drives import (
    Answer,
    changed,
    follow,
    live_miss,
    misses,
    roaming,
    without_odometry,
)


@pytest.fixture
def tracker():
    return roaming()[0]


@pytest.fixture
def driven():
    return roaming()[1]


@pytest.fixture
def walk(driven):
    return without_odometry(driven)


def assert_same(first, second):
    for ours, theirs in zip(first.estimates.columns(), second.estimates.columns(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_odometry_improves_on_learned_motion(tracker, driven, walk):
    with_it, without = (np.median(misses(follow(tracker, s), s)) for s in (driven, walk))
    assert with_it < without < 0.12
    assert with_it < 0.06


def test_heading_and_velocity_are_those_of_the_robot(tracker, walk):
    now = [forecast.estimates[:1] for forecast in follow(tracker, walk)[25:-5]]
    now = now[0].concatenate(now)
    truth = walk.poses.at(now.time)
    assert np.median(np.abs(wrap_angle(now.yaw - truth.yaw))) < 0.04
    velocity = (walk.poses.at(now.time + 0.3).xy - truth.xy) / 0.3
    assert np.median(np.hypot(*(now.velocity - velocity).T)) < 0.08


def test_a_forecast_beats_standing_still_and_grows_less_certain(tracker, walk):
    forecasts = follow(tracker, walk)[25:-30]
    held = [
        f._replace(estimates=replace(f.estimates, xy=f.estimates.xy[[0] * len(f.estimates)]))
        for f in forecasts
    ]
    assert misses(forecasts, walk, row=4).mean() < 0.6 * misses(held, walk, row=4).mean()
    for forecast in forecasts:
        spread = np.trace(forecast.estimates.covariance, axis1=1, axis2=2)
        assert spread[-1] > spread[0]


@pytest.mark.parametrize("odometry", [False, True])
def test_smoothing_keeps_up_with_the_filter_across_blocks(tracker, driven, odometry, monkeypatch):
    monkeypatch.setattr(smoothing, "BLOCK", 150)
    monkeypatch.setattr(smoothing, "OVERLAP", 60)
    segment = driven if odometry else without_odometry(driven)
    estimates = tracker.smooth(segment.sweeps, segment.odometry, segment.sweeps.time)
    distances = np.hypot(*(estimates.xy - segment.poses.at(estimates.time).xy).T)
    assert np.nanmedian(distances) < 1.15 * np.nanmedian(misses(follow(tracker, segment), segment))
    assert np.linalg.eigvalsh(estimates.covariance).min() > 0


def test_hindsight_is_no_surer_of_sweeps_that_did_not_fit(tracker, driven):
    sweeps = driven.sweeps[:150]
    snr = sweeps.snr.copy()
    snr[60:] = np.random.default_rng(0).permuted(snr[60:], axis=1)
    found = tracker.smooth(replace(sweeps, snr=snr), driven.odometry, sweeps.time[[40, 120]])
    sound, doubted = found.covariance[:, 0, 0]
    assert sound < 0.01 < 0.05 < doubted


def test_one_sweep_can_be_smoothed(tracker, walk):
    estimates = tracker.smooth(walk.sweeps[:1], walk.odometry, walk.sweeps.time[:1])
    assert all(np.isfinite(column).all() for column in estimates.columns())


@pytest.mark.parametrize("odometry", [False, True])
def test_sweeps_give_the_same_track_alone_or_together_even_if_late(tracker, driven, odometry):
    segment = (driven if odometry else without_odometry(driven)).cut(slice(150))
    segment = changed(segment, arrival=segment.sweeps.arrival + 0.4 * (segment.sweeps.channel == 1))
    alone, together = follow(tracker, segment), follow(tracker, segment, every=7)
    for one, other in zip(alone[6::7], together, strict=True):
        assert_same(one, other)
    assert misses(alone, segment)[25:].mean() < 0.25


def test_a_window_that_comes_again_changes_nothing(tracker, walk):
    follower, window = tracker.follower(), Window(walk.sweeps[:30], walk.odometry)
    assert_same(Answer(*follower.follow(window)), Answer(*follower.follow(window)))


def test_a_restart_rebuilds_the_track_from_the_window(tracker, walk):
    now = walk.sweeps.time[300]
    window = Window(walk.sweeps.between(now - 30, now), walk.odometry)
    assert misses([Answer(*tracker.follower().follow(window))], walk)[0] < 0.4


@pytest.mark.parametrize("wrong_by", [0, 3])
def test_a_given_pose_is_the_start_but_the_sweeps_have_the_last_word(tracker, driven, wrong_by):
    segment, follower = driven.cut(slice(5, 80)), tracker.follower()
    pose = segment.poses.at(segment.sweeps.time[:1]).rows()[0, 1:] + [wrong_by, 0, 0]
    follower.start_at(pose, np.eye(3) * 1e-3)
    missed = misses(follow(tracker, segment, follower=follower), segment)
    assert missed[0] == pytest.approx(wrong_by, abs=0.1)
    assert missed[-1] < 0.3


def test_one_sweep_is_unsure_and_a_settled_track_is_sure(tracker, walk):
    sure = [forecast.verdict.status == "tracking" for forecast in follow(tracker, walk)]
    assert not sure[0]
    assert np.mean(sure[25:]) > 0.85


@pytest.mark.parametrize("odometry", [False, True])
def test_a_station_that_is_carried_off_is_found_within_five_seconds(tracker, driven, odometry):
    segment = driven if odometry else without_odometry(driven)
    before = segment.cut(slice(60))
    away = np.hypot(*(driven.poses.at(driven.sweeps.time).xy - before.poses.xy[-1]).T)
    found, doubted = [], []
    for first in [row for row in range(80, len(away) - 40, 25) if away[row] > 1.5]:
        after = segment.cut(slice(first, first + 40))
        skip = before.end + 0.2 - after.start
        after = changed(after, time=after.sweeps.time + skip, arrival=after.sweeps.arrival + skip)
        after = Segment(after.sweeps, after.poses.shifted(skip), after.odometry.shifted(skip))
        after = replace(after, sweeps=after.sweeps.between(after.start, after.start + 5))
        follow(tracker, before, follower=(follower := tracker.follower()))
        forecasts = follow(tracker, after, follower=follower)
        found.append(misses(forecasts, after)[-1] < 0.5)
        doubted.append(max(np.trace(each.estimates.covariance[0]) for each in forecasts) > 0.25)
    assert len(found) >= 5
    assert np.mean(found) >= 0.8
    assert np.mean(doubted) >= 0.8


@pytest.mark.parametrize("fault", ["stops", "restarts", "has no heading"])
def test_the_track_survives_odometry_that(fault, tracker, driven):
    odometry = driven.odometry
    late = odometry.time > driven.start + 50
    odometry = {
        "stops": odometry[~late],
        "restarts": replace(odometry, xy=odometry.xy + 40 * late[:, None], yaw=odometry.yaw),
        "has no heading": replace(odometry, yaw=odometry.yaw * np.nan),
    }[fault]
    assert live_miss(tracker, replace(driven, odometry=odometry)) < 0.25


def test_drift_in_gain_is_learnt(tracker, driven):
    drift = np.random.default_rng(0).normal(3, 1, driven.sweeps.snr.shape[1]).astype(np.float32)
    drifted = changed(driven, snr=driven.sweeps.snr + drift)
    station, sweeps = Filter(tracker.setup, drifted.start), drifted.sweeps
    for time, channel, snr in zip(sweeps.time, sweeps.channel, sweeps.snr, strict=True):
        station.step(time, time, drifted.odometry, (channel, snr))
    learnt = np.mean([station.routers.hear(channel, snr, time).drift for channel in range(3)], 0)
    assert np.abs(learnt - drift).mean() < 1.3
    assert np.corrcoef(learnt, drift)[0, 1] > 0.8
    assert live_miss(tracker, drifted, skip=200) < 0.12


@settings(max_examples=15)
@given(
    snr=arrays(
        np.float32, (6, 36), elements=st.floats(width=32, allow_infinity=False) | st.just(np.nan)
    ),
    gaps=arrays(np.float64, 6, elements=st.floats(0, 29)),
)
def test_any_sweeps_give_a_finite_estimate(snr, gaps):
    tracker, driven = roaming()
    snr[:, 0] = np.nan_to_num(snr[:, 0])
    time = driven.start + gaps.cumsum()
    sweeps = Observations(time, time, np.arange(6) // 2, snr)
    live = follow(tracker, replace(driven, sweeps=sweeps))[-1].estimates
    for estimates in (live, tracker.smooth(sweeps, driven.odometry, time)):
        assert all(np.isfinite(column).all() for column in estimates.columns())
        assert np.linalg.eigvalsh(estimates.covariance).min() > 0


def test_running_needs_no_torch():
    code = (
        "import sys, beamtrack_inference.models.tracker.storage; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
