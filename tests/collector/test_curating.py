from dataclasses import replace
from math import inf

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.curating.cutting import Part, cut
from beamtrack_collector.curating.merging import merge
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.records import Event
from tests.recordings import assert_same, rewritten

START = 1_700_000_000.0


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("curating") / "run.beam"
    write_recording(path, 30, routers=2, stations=2, both_ends=True)
    with RecordingWriter(path) as recording:
        recording.set_metadata("map", "hall")
        recording.set_metadata("cursors", {})
        for second, router in ((-1, ""), (12, "ap1"), (13, "ap2"), (25, "ap1")):
            recording.add_event(Event(START + second, "gap", router))
    return path


def test_a_cut_holds_its_part_with_every_label(beamtrack, run, tmp_path):
    stretches = ["--start", 5, "--end", 15, "--start", START + 20, "--end", START + 22]
    names = ["--station", "robot2", "--router", "ap1", "--sender", "router"]
    beamtrack("cut", run, "-o", tmp_path / "cut.beam", *stretches, *names)
    with Recording(run) as whole, Recording(tmp_path / "cut.beam") as part:
        sweeps, first = whole.sweeps("robot2"), whole.span[0]
        within = (abs(sweeps.time - first - 10) < 5) | (abs(sweeps.time - START - 21) < 1)
        wanted = sweeps[within & (sweeps.router == "ap1") & (sweeps.sender == "router")]
        np.testing.assert_array_equal(part.sweeps().snr, wanted.snr)
        assert (
            part.poses().at(wanted.time).xy.tolist()
            == whole.poses("robot2").at(wanted.time).xy.tolist()
        )
        assert 120 < len(part.odometry()) < 130
        assert [event.time - START for event in part.events()] == [12]
        assert part.metadata == {"origin": "simulated", "map": "hall"}


@settings(max_examples=8)
@given(border=st.floats(1, 28), overlap=st.sampled_from([0, 0.05, 4]))
def test_the_cuts_of_a_recording_merge_into_it_again(run, tmp_path_factory, border, overlap):
    folder = tmp_path_factory.mktemp("parts")
    parts = [Part([(border, inf)], routers=[name]) for name in ("ap1", "ap2")]
    for number, part in enumerate([*parts, Part([(0, border + overlap)])]):
        cut(run, folder / str(number), part)
    merge([folder / name for name in "0120"], folder / "again")
    with Recording(run) as whole, Recording(folder / "again") as again:
        assert_same(again, whole)


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (Part([(40, 50)]), r"no sweep in that part; it lasts \d\d\.\d s"),
        (Part([(9, 3)]), "must lie after"),
        (Part(routers=["ap9"]), "choose from ap1, ap2"),
        (Part(stations=["robot9"]), "no station 'robot9'"),
    ],
)
def test_an_impossible_cut_is_refused(run, tmp_path, part, cause):
    with pytest.raises(BeamtrackError, match=cause):
        cut(run, tmp_path / "cut.beam", part)
    assert not list(tmp_path.iterdir())


def test_a_recording_is_not_replaced_by_a_part_of_itself(run):
    with pytest.raises(BeamtrackError, match="is being read"):
        cut(run, run, Part([(0, 5)]), overwrite=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"map": "attic"}, "one map.*'hall' in .*'attic' in"),
        ({"map": None}, "name no map; pass --map"),
        ({"origin": "live"}, "is simulated and .* is not"),
        ({"poses": lambda poses: poses.shifted(1)}, "disagrees .* on the poses of robot1"),
        ({"sweeps": lambda sweeps: replace(sweeps, snr=sweeps.snr + 1)}, "other sweeps of robot1"),
    ],
)
def test_recordings_that_conflict_are_not_merged(run, tmp_path, change, cause):
    cut(run, one := tmp_path / "one.beam", Part(stations=["robot1"]))
    with pytest.raises(BeamtrackError, match=cause):
        merge([one, rewritten(one, tmp_path / "other.beam", **change)], tmp_path / "both.beam")
    assert not (tmp_path / "both.beam").exists()


def test_the_command_merges_two_days_under_one_map(beamtrack, run, tmp_path):
    write_recording(later := tmp_path / "later.beam", 10, day=1)
    later = rewritten(later, tmp_path / "unnamed.beam", map=None)
    beamtrack("merge", later, run, "-o", tmp_path / "both.beam", "--map", "hall")
    with Recording(tmp_path / "both.beam") as both:
        assert (both.metadata["map"], len(both.poses("robot1"))) == ("hall", 301 + 101)
