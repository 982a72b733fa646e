import json
import shutil

import numpy as np
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.overview.coverage import ENOUGH, Coverage
from beamtrack_collector.overview.floor_plot import COLOURS
from beamtrack_collector.overview.plot import plot
from beamtrack_collector.overview.summary import summarise
from beamtrack_collector.overview.text import tables
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.recording import reading as recording_module
from beamtrack_collector.records import Event, Poses, Sweeps, pose_times

NAME = r"$\robot$"


@pytest.fixture
def run(tmp_path):
    time, grid = np.append(np.arange(20), 100 + np.arange(20)) / 2, pose_times(0, 4.9)
    snr = np.tile([1.0, 3.0, np.nan], (40, 1))
    with RecordingWriter.building(tmp_path / "run.beam") as recording:
        errors = [1] + [0] * 39
        recording.add_sweeps(
            Sweeps.build(time, [0, 1, 63], snr, router="ap", station=NAME, time_error=errors)
        )
        recording.replace_poses(NAME, Poses(grid, np.column_stack([grid, 0 * grid]), 0 * grid))
        recording.add_event(Event(3.0, "loss", "ap", {"frames": 7, "since": 2.0}))
    return tmp_path / "run.beam"


def test_the_summary_counts_across_pieces(run, monkeypatch):
    monkeypatch.setattr(recording_module, "CHUNK_SWEEPS", 10)
    with Recording(run) as recording:
        summary = summarise(recording)
    [link] = summary["links"]
    assert [summary[key] for key in ("sweeps", "well_dated", "labelled", "lost_frames")] == [
        40,
        39,
        9,
        7,
    ]
    assert [link[key] for key in ("rate", "breaks", "sectors_heard", "mean_snr")] == [2, 1, 2, 2]
    assert summary["poses"][NAME] == {
        "rows": 50,
        "frame": "map",
        "metres": 4.9,
        "bounds": [0, 0, 4.9, 0],
    }
    assert ["sectors", "3: 0-1, 63"] in tables(summary)[0]


def test_the_command_prints_json_and_draws_names_as_text(beamtrack, run, tmp_path):
    done = beamtrack("info", run, "--json", "--plot", tmp_path / "run.svg")
    assert json.loads(done.stdout)["stations"] == [NAME]
    drawing = (tmp_path / "run.svg").read_text()
    assert all(text in drawing for text in ("Route", "Coverage", "SNR (dB)", f"{NAME} at ap"))


def test_a_recording_without_sweeps_is_described_but_not_drawn(tmp_path):
    with RecordingWriter.create(tmp_path / "run.beam") as recording:
        assert ["sweeps", "0, of which 0 have a pose"] in tables(summarise(recording))[0]
        with pytest.raises(BeamtrackError, match="holds no sweeps"):
            plot([recording], tmp_path / "run.png")


def test_one_sweep_without_a_pose_is_drawn(tmp_path):
    with RecordingWriter.create(tmp_path / "run.beam") as recording:
        recording.add_sweeps(Sweeps.build([5.0], [0], [1.0], router="ap", station="a"))
        plot([recording], tmp_path / "run.png")
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_a_model_is_described_and_another_file_refused(beamtrack, knn_file, tmp_path):
    assert "0-30, 59-63" in beamtrack("info", knn_file).stdout
    (tmp_path / "notes.txt").write_text("hello")
    assert (
        "not a beamtrack recording" in beamtrack("info", tmp_path / "notes.txt", fails=True).stderr
    )


def test_coverage_counts_by_cell_and_heading():
    coverage = Coverage()
    east, north, west = [0, 0.1, 0.1, -0.3], [0, 0.4, 0.2, 1.5], [0, -0.1, 0.1, -np.pi]
    coverage.add(Poses.from_rows([east, north, west, [0, np.nan, np.nan, np.nan]]))
    coverage.add(Poses.from_rows([east, [0, 0.1, 0.6, np.nan]]))
    assert coverage.centres.tolist() == [[-0.25, 0.25], [0.25, 0.25], [0.25, 0.75]]
    assert coverage.counts.tolist() == [[0, 0, 0, 0, 1, 0, 0, 0], [2, 0, 1, 0, 0, 0, 0, 0], [1] * 8]
    assert coverage.sweeps == 5


def test_several_recordings_of_one_map_add_up_in_the_plot(beamtrack, tmp_path):
    first, second, drawing = (tmp_path / name for name in ("a.beam", "b.beam", "both.svg"))
    time, grid = np.linspace(0, 1, ENOUGH // 2), pose_times(0, 1)
    with RecordingWriter.building(first) as recording:
        recording.add_sweeps(Sweeps.build(time, [0], time, router="ap", station="a"))
        recording.replace_poses("a", Poses(grid, np.column_stack([grid, grid]) / 5, 0 * grid))
    shutil.copy(first, second)

    def wedges():
        """Of each colour, less the one in the legend."""
        return [drawing.read_text().count(f"fill: {colour}") - 1 for colour in COLOURS.values()]

    with Recording(first) as recording:
        plot([recording], drawing)
    assert wedges() == [7, 1, 0]
    done = beamtrack("info", first, second, "--plot", drawing, "--json")
    assert wedges() == [7, 0, 1]
    assert [each["file"] for each in json.loads(done.stdout)] == [str(first), str(second)]
    with RecordingWriter(second) as other, Recording(first) as recording:
        other.set_metadata("map", "upstairs")
        with pytest.raises(BeamtrackError, match=r"b\.beam is of the map 'upstairs'"):
            plot([recording, other], drawing)
