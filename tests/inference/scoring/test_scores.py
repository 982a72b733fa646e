import json

import numpy as np
import pytest

from beamtrack_collector.lab.offline import write_recording
from beamtrack_inference.scoring.scores import Errors


def errors_of_size(sizes):
    count = len(sizes)
    miss = np.random.default_rng(0).standard_normal((count, 2)) * sizes[:, None]
    unit = np.tile(np.eye(2), (count, 1, 1))
    return Errors(np.arange(count) / 10, np.zeros((count, 2)), miss, np.full(count, np.nan), unit)


def test_coverage_is_judged_on_rows_that_did_not_set_the_factor():
    steady = errors_of_size(np.full(4000, 0.1))
    assert steady.cross_calibrated().scores()["inside_95"] == pytest.approx(0.95, abs=0.015)
    one_bad_stretch = errors_of_size(np.repeat([0.1, 0.1, 0.1, 2.0], 1000))
    assert one_bad_stretch.cross_calibrated().scores()["inside_95"] < 0.8


def test_several_drives_are_pooled_by_their_poses(beamtrack, knn_file, later_drive, tmp_path):
    write_recording(tmp_path / "roam.beam", 40, seed=3, route="roam")
    drives = ["--on", later_drive, "--on", tmp_path / "roam.beam", "--on", later_drive]
    summary = json.loads(beamtrack("evaluate", knn_file, *drives, "--json").stdout)
    pooled, *each = (s["models"][str(knn_file)]["live"] for s in (summary, *summary["drives"]))
    poses, means = ([drive[key] for drive in each] for key in ("poses", "mean"))
    assert (len(each), pooled["poses"]) == (2, sum(poses))
    assert pooled["mean"] == pytest.approx(np.average(means, weights=poses))
