from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_collector.lab.simulation import Drive
from beamtrack_inference.core import compiled
from beamtrack_inference.field.interface import Sweep
from beamtrack_inference.field.ray_fitting import RayFit
from beamtrack_inference.field.samples import Samples
from beamtrack_inference.field.tracing import Tables
from tests.inference.models.tracker.drives import drive

ROOM = {"furnished": True, "room_seed": 1, "both_ends": True, "route": "roam"}
NO_DRIFT = np.zeros(36, dtype=np.float32)


@pytest.fixture(scope="module")
def fitted():
    inputs, segment = drive(600, seed=1, **ROOM)
    learnt, unseen = (
        Samples.of([s], np.zeros(2), heading=True) for s in (segment, drive(100, seed=2, **ROOM)[1])
    )
    fit = RayFit.begin(inputs, learnt, unseen, seed=0)
    fit.complete(0.2, lambda _: None)
    return fit.rays, unseen


@given(st.floats(2**-20, 2**20, width=32), st.floats(-30, 30, width=32))
def test_the_polynomials_are_good_to_four_digits(positive, number):
    positive, number = np.float32(positive), np.float32(number)
    assert compiled.log(positive) == pytest.approx(np.log(positive), abs=1e-4)
    assert compiled.exp(number) == pytest.approx(np.exp(number), rel=1e-4)
    assert compiled.cos_sin(number) == pytest.approx((np.cos(number), np.sin(number)), abs=1e-4)
    for x in (positive, -positive):
        turned = np.exp(1j * compiled.atan2(number, x))
        assert turned == pytest.approx(np.exp(1j * np.arctan2(number, x)), abs=1e-4)


def test_the_router_and_the_antenna_are_placed(fitted):
    tables, truth = fitted[0].tables, Drive(**ROOM)
    assert tables.sources[0, 0, :2] == pytest.approx(truth.routers_at(0)["ap1"].xy, abs=0.25)
    assert tables.antenna == pytest.approx(truth.room.antenna_place[:2], abs=0.05)


@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize("table", ["patterns", "gains", "diffuse", "diffuse_patterns", "antenna"])
def test_a_step_along_the_gradient_gains_what_it_promises(fitted, table, end):
    rays, samples = fitted
    # Rays that do not fade, so that the volume of their gains adds nothing to the score.
    firm = {name: np.float32(1e-5) for name in rays.noise._fields if name.endswith("_gain")}
    rays = replace(
        rays, noise=rays.noise._replace(**firm, interference=np.float32(0), scatter=np.float32(0))
    )
    if table == "antenna":  # its gradient leaves out the slopes of the gain grids
        flat = {"gains": rays.tables.gains.mean(axis=(2, 3), keepdims=True) + 0 * rays.tables.gains}
        rays = replace(rays, tables=rays.tables._replace(**flat, antenna=rays.tables.antenna + 0.2))
    samples = samples[rays.end_of[samples.channel] == end]
    gradient, values = Tables(*map(np.zeros_like, rays.tables)), getattr(rays.tables, table)
    rays.inspect(end, samples.pose.T, samples.snr, gradient)
    slope = getattr(gradient, table)
    step = np.sign(slope) * (0.01 if table in ("gains", "antenna") else 0.01 * values)

    def score(change):
        moved = replace(rays, tables=rays.tables._replace(**{table: values + change}))
        return moved.inspect(end, samples.pose.T, samples.snr).score.sum(dtype=float)

    assert (score(step) - score(-step)) / 2 == pytest.approx((slope * step).sum(), rel=0.35)


def test_a_sweep_fits_the_pose_that_it_was_drawn_at(fitted):
    rays, samples = fitted
    rng = np.random.default_rng(0)
    poses, drawn = (
        samples.pose.T.copy(),
        rays.draw(samples.pose.T.copy(), samples.channel, np.zeros((2, len(samples)), "f4"), rng),
    )
    assert np.isnan(drawn).mean() == pytest.approx(np.isnan(samples.snr).mean(), abs=0.08)
    ranks = []
    for row in np.flatnonzero(np.isfinite(drawn).sum(axis=1) > 10)[::5]:
        scores = rays.fit(poses, Sweep(samples.channel[row], drawn[row], NO_DRIFT)).log_likelihood
        ranks.append(np.mean(scores > scores[row]))
    assert np.median(ranks) < 0.05


def test_a_missed_sector_speaks_against_a_place_where_it_is_strong(fitted):
    rays, samples = fitted
    row = np.nanmax(samples.snr, axis=1).argmax()
    pose, sweep = samples.pose[row, :, None].copy(), samples.snr[row].copy()
    far = pose + (pose - np.append(rays.tables.sources[0, 0, :2], pose[2])[:, None]) * 50
    sweep[:] = np.nan
    scores = []
    for heard in (0, 35):  # after the last heard sector, the sweep may have been cut short
        snr = np.where(np.arange(36) == heard, np.float32(5), sweep)
        near, away = rays.fit(
            np.hstack([pose, far]), Sweep(samples.channel[row], snr, NO_DRIFT)
        ).log_likelihood
        scores.append(away - near)
    assert scores[1] > scores[0] + 3


@pytest.mark.parametrize(("fault", "move"), [("moved:ap1=1", None), ("turned:ap1=25", 25)])
def test_sweeps_of_a_moved_router_fit_again_once_its_move_is_given(fitted, fault, move):
    rays = fitted[0]
    before, after = (Drive(**ROOM, faults=each).routers_at(0)["ap1"] for each in ([], [fault]))
    true = np.array([*np.subtract(after.xy, before.xy), np.radians(move or 0)])
    segment = drive(30, seed=3, faults=[fault], **ROOM)[1]
    samples = Samples.of([segment], np.zeros(2), heading=True)
    scores = 0
    for pose, channel, snr in zip(samples.pose, samples.channel, samples.snr, strict=True):
        sweep = Sweep(int(channel), snr, NO_DRIFT)
        poses = np.array([[*pose, *(share * true)] for share in (0, 1, -1, 2)], np.float32).T
        found = rays.fit(poses, sweep).log_likelihood
        assert found[0] == pytest.approx(rays.fit(poses[:3], sweep).log_likelihood[0], abs=0.01)
        scores += found
    assert scores.argmax() == 1
