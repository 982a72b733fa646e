"""What `evaluate` and `info` say beside the scores."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from beamtrack_collector.records import Sweeps
from beamtrack_inference.core.estimator import Verdict
from beamtrack_inference.running.rows import Row, Track
from beamtrack_inference.scoring.faults import Tally, describe
from tests.inference.scoring.test_outside import run
from tests.recordings import rewritten, scrambled

STORED = Path(__file__).parents[2] / "stored/0.1.0"


def test_a_router_that_stops_fitting_is_named_with_the_time(knn_file, later_drive, tmp_path):
    def changed(sweeps):
        seconds = sweeps.time - sweeps.time[0]
        stranger = replace(sweeps[30:33], router=np.full(3, "ap9", object))
        late = scrambled(sweeps[(seconds >= 20) & (seconds < 50)])
        return Sweeps.concatenate([sweeps[seconds < 20], stranger, late])

    path = rewritten(later_drive, tmp_path / "x.beam", sweeps=changed)
    done = run("evaluate", knn_file, "--on", path, "--json")
    summary = json.loads(done.stdout)
    misfit, unknown = summary["models"][str(knn_file)]["faults"]
    assert (misfit["router"], misfit["fault"], misfit["station"]) == ("ap1", "misfit", "robot1")
    assert 20 < misfit["since"] - 1_700_100_000 < 45
    assert (unknown["router"], unknown["fault"]) == ("ap9", "unknown")
    assert "ap1 no longer fits the model" in done.stderr
    assert summary["stations"] == ["robot1"]
    assert not summary["models"][str(knn_file)]["trained_on"]


def findings(station, verdicts):
    rows = [Row(n / 10, *[0.0] * 10, "tracking", None, each) for n, each in enumerate(verdicts)]
    tally = Tally(station)
    list(tally.counting([Track.of_rows(rows[:50]), Track.of_rows(rows[50:])]))
    return tally.findings()


def test_a_fault_is_one_line_for_all_stations_and_brief_doubt_of_odometry_is_none():
    sound, aside, silent = Verdict(), Verdict(wheels=False), Verdict(faults=(("ap2", "silent"),))
    found = findings("a", [aside] * 20 + [sound] * 80 + [aside] * 100 + [silent] * 200)
    found += findings("b", [aside] * 20 + [sound] * 130 + [silent] * 50)
    assert describe(found, start=0) == [
        "ap2 is silent (from 15 s, 00:00:15 UTC; on 50.0% of a's track, 25.0% of b's track)",
        "the odometry disagrees with the sweeps, and is set aside "
        "(from 10 s, 00:00:10 UTC; on 25.0% of a's track)",
    ]


@pytest.mark.parametrize("path", sorted(STORED.glob("*.model")), ids=lambda path: path.stem)
def test_info_sums_a_model_up_and_says_if_it_is_unchecked(path):
    lines = run("info", path).stdout.splitlines()
    assert lines[0].startswith("model ")
    assert len(lines) < 30
    assert any("train it again" in line for line in lines) == (path.stem != "tracker")
