"""What others do to the collector's file and clock."""

import re
import sqlite3
import time
from contextlib import closing
from math import inf
from pathlib import Path

import numpy as np
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import BREAK_SECONDS
from beamtrack_collector.routers import recorder, store
from beamtrack_collector.routers.collector import collect
from tests.collector.routers.rings import ANY_PORT, collecting
from tests.ssh_servers import wait_until


def record(site, output, **options):
    with collecting(site, output, **options) as watcher:
        watcher.more_sweeps()
    return watcher


def stored_sweeps(path):
    with Recording(path) as recording:
        return recording.sweeps()


def rescued(refusal):
    return stored_sweeps(re.search("is saved as (.*)", str(refusal.value))[1])


def test_overwrite_replaces_a_recording_only_with_one_that_has_sweeps(lab, site, output):
    record(site, output)
    before, end = output.read_bytes(), stored_sweeps(output).time.max()
    for router in lab.routers.values():
        router.cut(inf)
    with pytest.raises(BeamtrackError, match="no sweep was recorded"):
        collect(site, output, stream=ANY_PORT, seconds=0.3, overwrite=True)
    assert output.read_bytes() == before
    for router in lab.routers.values():
        router.restore()
    record(site, output, overwrite=True)
    assert stored_sweeps(output).time.min() > end
    with Recording(output) as recording:
        assert recording.events()[0].kind == "start"


def remove_all(path):
    for file in path.parent.glob(f"{path.name}*"):
        file.unlink()


def move(path):
    path.rename(path.with_name("moved.beam"))


def replace(path):
    path.with_name("notes").write_text("notes")
    path.with_name("notes").replace(path)


@pytest.mark.parametrize("harm", [Path.unlink, remove_all, replace, move])
def test_a_file_that_is_taken_away_ends_the_run_and_is_rescued(site, output, harm):
    def run():
        with collecting(site, output) as watcher:
            watcher.more_sweeps()
            counts.append(watcher.status.sweeps)
            harm(output)
            wait_until(watcher.run.done)

    counts = []
    with pytest.raises(BeamtrackError, match="removed or replaced") as refusal:
        run()
    assert len(rescued(refusal)) >= counts[0]
    left = {file.name: file.read_text() for file in output.parent.glob("run.beam*")}
    assert left == ({"run.beam": "notes"} if harm is replace else {})


def test_a_write_lock_holds_up_nothing_and_loses_nothing(site, output, monkeypatch):
    monkeypatch.setattr(recorder, "LOCKED_SECONDS", 0.3)
    monkeypatch.setattr(store, "LAST_WAIT_SECONDS", 0.1)
    watchers = []

    def run(other):
        with collecting(site, output) as watcher:
            watchers.append(watcher)
            watcher.more_sweeps()
            other.execute("BEGIN IMMEDIATE")
            watcher.until(lambda: "recording" in watcher.status.alarms)
            watcher.more_sweeps(5)
            published = watcher.status.sweeps
            other.rollback()
            watcher.event("unlocked")
            assert len(stored_sweeps(output)) >= earlier + published
            other.execute("BEGIN IMMEDIATE")
            watcher.more_sweeps(5)

    earlier = record(site, output).status.sweeps
    with (
        closing(sqlite3.connect(output)) as other,
        pytest.raises(BeamtrackError, match="keeps it locked") as refusal,
    ):
        run(other)
    assert len(rescued(refusal)) == earlier + watchers[0].status.sweeps


def set_clock(monkeypatch, step):
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9 + step)


def test_a_corrected_clock_is_an_event_and_a_restart_keeps_the_time_base(
    lab, site, output, monkeypatch
):
    with collecting(site, output) as watcher:
        watcher.more_sweeps()
        set_clock(monkeypatch, -600)
        assert watcher.event("clock").detail["ahead"] == pytest.approx(600, abs=0.1)
        watcher.until(lambda: "ahead of" in watcher.status.alarms.get("clock", ""))
    restarted = lab.now()
    assert record(site, output).event("clock").detail["ahead"] == pytest.approx(600, abs=0.2)
    assert restarted - 1 < stored_sweeps(output).time.max() < lab.now() + 1
    set_clock(monkeypatch, 600)
    assert record(site, output).event("clock").detail["ahead"] == 0
    assert stored_sweeps(output).time.max() > restarted + 599


def test_a_clock_set_back_between_runs_makes_a_break(site, output, monkeypatch):
    first = record(site, output).status.sweeps
    end = stored_sweeps(output).time.max()
    set_clock(monkeypatch, -600)
    assert record(site, output).event("clock").detail["ahead"] > 500
    times = np.sort(stored_sweeps(output).time)
    assert times[first - 1] == end < times[-1] - BREAK_SECONDS
