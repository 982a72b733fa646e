"""No command destroys a file that it was not asked to, or leaves one behind."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pyarrow as pa
import pytest
from typer.testing import CliRunner

from beamtrack.cli import app
from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.bags.reading import read_bag
from beamtrack_collector.files import require_writable
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.tables.poses import read_points
from tests.bags import BagMaker
from tests.collector.test_recording import some_sweeps


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, knn_file):
    folder = tmp_path_factory.mktemp("inputs")
    write_recording(folder / "run.beam", 4, seed=3, start=1_700_200_000.0)
    bag = BagMaker().drive(1).write_file(folder / "bag")
    return {"RUN": folder / "run.beam", "BAG": bag, "MODEL": knn_file}


@pytest.mark.parametrize(
    "line",
    [
        "poses BAG -o out.csv",
        "predict MODEL RUN -o out.csv",
        "evaluate MODEL --on RUN --report out.html",
        *(f"info RUN --plot out.{ending}" for ending in ("png", "svg", "pdf")),
    ],
)
def test_a_command_replaces_only_its_own_kind_of_output_unasked(inputs, tmp_path, line):
    *words, name = (str(inputs.get(word, word)) for word in line.split())
    output = tmp_path / name

    def refusal(*options):
        return str(CliRunner().invoke(app, [*words, str(output), *options]).exception or "")

    shutil.copy(inputs["BAG"], output)
    assert "is a bag, which this would destroy" in refusal("--overwrite")
    output.write_text("time,x,y\n1,2,3\n")
    assert "pass --overwrite" in refusal()
    assert output.read_text() == "time,x,y\n1,2,3\n"
    assert refusal("--overwrite") == refusal() == ""
    output.chmod(0o444)
    assert "read-only" in refusal("--overwrite")


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BeamtrackError, match="a pipe"):
        require_writable(tmp_path / "pipe", overwrite=True)


def test_a_db3_bag_is_not_taken_for_a_recording(tmp_path):
    bag = BagMaker("db3").drive(1).write_file(tmp_path / "bag")
    with pytest.raises(BeamtrackError, match="is a database"):
        RecordingWriter.create(bag, overwrite=True)


def test_a_recording_that_is_being_written_is_not_replaced(beamtrack, tmp_path):
    path = tmp_path / "run.beam"
    with RecordingWriter.create(path) as writer:
        writer.add_sweeps(some_sweeps([1]))
        done = beamtrack("lab", "-o", path, "--seconds", 5, "--overwrite", fails=True)
        assert "is writing it" in done.stderr
        writer.add_sweeps(some_sweeps([2]))
        for file in list(tmp_path.iterdir()):  # what a killed writer leaves
            subprocess.run(["cp", file, tmp_path / f"killed-{file.name}"], check=True)
    with Recording(path) as recording:
        assert recording.sweeps().time.tolist() == [1, 2]
    with RecordingWriter.create(tmp_path / "killed-run.beam", overwrite=True) as recording:
        assert recording.span is None


def test_a_page_that_a_full_disk_cut_short_is_read_from_the_log(tmp_path):
    with RecordingWriter.create(tmp_path / "run.beam") as writer:
        writer.add_sweeps(some_sweeps([0]))
        writer.add_sweeps(some_sweeps(range(1, 500)))
        for suffix in ("", "-wal"):
            shutil.copy(f"{writer.path}{suffix}", tmp_path / f"full.beam{suffix}")
    with (tmp_path / "full.beam").open("ab") as file:
        file.write(bytes(1024))
    for _ in range(2):
        with Recording(tmp_path / "full.beam") as recording:
            assert len(recording.sweeps()) == 500


@contextmanager
def no_space():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_temporary_folder_is_not_blamed_on_the_input(tmp_path):
    bag = BagMaker("db3").drive(1).write_file(tmp_path / "bag")
    (packed := tmp_path / "bag.db3.zstd").write_bytes(pa.compress(bag.read_bytes(), "zstd"))
    bag.with_name(f"{bag.name}-wal").write_bytes(bytes(32))
    (table := tmp_path / "poses.csv").write_text("time,x,y\n" + "1,2,3\n" * 1000)
    for read, path in ((read_bag, [bag]), (read_bag, [packed]), (read_points, table)):
        with pytest.raises(BeamtrackError, match=r"temporary folder is full.*TMPDIR"), no_space():
            read(path)


def test_sigterm_leaves_no_scratch_folder(tmp_path):
    os.mkfifo(table := tmp_path / "sweeps.csv")
    command = [sys.executable, "-m", "beamtrack", "import", "table", table, "-o", "run.beam"]
    # Opening the pipe waits until the command reads it, and so has begun its output.
    with subprocess.Popen(command, cwd=tmp_path) as child, table.open("w"):
        assert list(tmp_path.glob(".beamtrack-*"))
        child.terminate()
        assert child.wait() == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == [table]
