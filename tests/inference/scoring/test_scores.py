import json
from dataclasses import replace

import numpy as np
import pytest

from beamtrack_collector.lab.offline import write_recording
from beamtrack_inference.scoring.scores import Errors
from beamtrack_inference.training.validation import covariance_factor, crossed_factors


def errors_of_size(sizes):
    count = len(sizes)
    miss = np.random.default_rng(0).standard_normal((count, 2)) * sizes[:, None]
    unit = np.tile(np.eye(2), (count, 1, 1))
    time, heading, trusted = np.arange(count) / 10, np.full(count, np.nan), np.ones(count, bool)
    return Errors(time, np.zeros((count, 2)), miss, heading, unit, trusted)


def test_coverage_is_judged_on_rows_that_did_not_set_the_factor():
    steady, last_worse = (errors_of_size(np.repeat([1, 1, 1, last], 1000)) for last in (1, 4))
    factors, again = (crossed_factors(errors, smooth=False) for errors in (steady, last_worse))
    assert again[-1] == factors[-1] == pytest.approx(covariance_factor(steady, False), rel=0.03)
    assert again[0] > 1.2 * factors[0]


def test_the_scores_of_trust():
    exact = errors_of_size(np.ones(20_000)).scores()
    assert (exact["inside_95"], exact["slack"]) == pytest.approx((0.95, 2.08), rel=0.02)
    assert exact["misleading"] == pytest.approx(0.001, abs=5e-4)
    errors = errors_of_size(np.repeat([0.01, 0.01, 1e3, 1e3], 100))
    errors = replace(errors, covariance=errors.covariance * 1e-8, trusted=np.arange(400) < 300)
    scores = errors.scores()
    assert (scores["misleading"], scores["available"], scores["inside_95"]) == (0.25, 0.75, 0)


def test_several_drives_are_pooled_by_their_poses(beamtrack, knn_file, later_drive, tmp_path):
    write_recording(tmp_path / "roam.beam", 40, seed=3, route="roam")
    drives = ["--on", later_drive, "--on", tmp_path / "roam.beam", "--on", later_drive]
    summary = json.loads(beamtrack("evaluate", knn_file, *drives, "--json").stdout)
    pooled, *each = (s["models"][str(knn_file)]["live"] for s in (summary, *summary["drives"]))
    poses, means = ([drive[key] for drive in each] for key in ("poses", "mean"))
    assert (len(each), pooled["poses"]) == (2, sum(poses))
    assert pooled["mean"] == pytest.approx(np.average(means, weights=poses))
