from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from beamtrack_collector.records import Poses
from beamtrack_inference.models.tracker.cloud import describe
from beamtrack_inference.models.tracker.particles import FADES, resample
from beamtrack_inference.models.tracker.resampling import offspring
from beamtrack_inference.models.tracker.wheels import Wheels
from tests.inference.models.tracker.drives import drive, without_odometry


@given(
    weights=arrays(np.float32, st.integers(1, 50), elements=st.floats(0, 1, width=32)),
    count=st.integers(1, 300),
    offset=st.floats(0, 1, exclude_max=True),
)
def test_resampling_gives_each_particle_its_share_to_within_one(weights, count, offset):
    weights[0] += 0.01
    chosen = resample(weights, count, offset)
    assert len(chosen) == count
    expected = count * weights / weights.sum()
    assert np.abs(np.bincount(chosen, minlength=len(weights)) - expected).max() < 1.001


def test_each_cluster_keeps_its_place_and_spread_under_weights_that_tell_nothing():
    rng = np.random.default_rng(0)
    particles = rng.normal(0, 0.1, (FADES, 600)).astype(np.float32)
    particles[0, 300:] += 6
    for seed in range(15):
        near = particles[0] < 3
        weights = rng.exponential(size=600).astype(np.float32)
        weights /= 2 * np.where(near, weights[near].sum(), weights[~near].sum())
        particles = offspring(particles, weights, 600, np.zeros(3), 2.0, 0.5, 1.0, 0.0, seed)
    for place in (0, 6):
        cluster = particles[:2, abs(particles[0] - place) < 3]
        assert cluster.mean(axis=1) == pytest.approx([place, 0], abs=0.2)
        assert cluster.std(axis=1) == pytest.approx([0.1, 0.1], rel=0.6)
        assert len(np.unique(cluster[0])) > 250


def test_of_two_likely_places_the_heavier_is_reported_and_not_their_average():
    xy = np.random.default_rng(0).normal(0, 0.05, (3, 1000)).astype(np.float32)
    xy[0, 400:] += 5
    centre, _, support = describe(xy, np.full(1000, 0.001, dtype=np.float32), 0.5, 1)
    assert centre == pytest.approx([5, 0, 0], abs=0.25)
    assert support == pytest.approx(0.6, abs=0.01)


def test_the_errors_of_odometry_are_learnt():
    segment = drive(600, route="roam")[1]
    time, truth = segment.poses.time, segment.poses
    bias = 0.004 * (time - time[0])
    steps = np.diff(truth.xy @ [1, 1j], prepend=0) * np.exp(-1j * bias) / 1.05
    way = steps.cumsum()
    odometry = Poses(time, np.column_stack([way.real, way.imag]), truth.yaw - bias)
    wheels = Wheels.learn([replace(segment, odometry=odometry)])
    assert (wheels.scale, wheels.turn_scale) == pytest.approx((1.05, 1), abs=0.003)
    assert wheels.bias == pytest.approx(0.004, abs=2e-4)
    assert Wheels.learn([without_odometry(segment)]) == Wheels()
