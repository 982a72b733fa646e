"""Four virtual routers at ten sweeps a second, eight stations, and everything going wrong."""

import shutil
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager
from itertools import groupby
from math import inf

import numpy as np

from beamtrack_collector.lab.live import VirtualLab
from beamtrack_collector.recording import Recording
from tests.collector.routers.rings import ANY_PORT
from tests.ssh_servers import wait_until

CLOCK_SLACK = 0.05
"""The lab and the collector each tie their own clock to the wall clock."""


@contextmanager
def collector(folder):
    command = [sys.executable, "-m", "beamtrack", "collect", "site.toml", "-o", "run.beam"]
    with (folder / "log").open("a") as log:
        process = subprocess.Popen([*command, "--stream", ANY_PORT], cwd=folder, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_for_sweeps(path, lab, routers):
    """Until each of the routers has a stored sweep from after now."""
    now = lab.now()

    def stored():
        with Recording(path) as recording:
            sweeps = recording.sweeps(start=now)
        return set(sweeps.router[sweeps.time - sweeps.time_error > now]) >= set(routers)

    wait_until(lambda: path.exists() and stored())


def wait_for_overflow(router):
    goal = len(router.sent()) + 400
    wait_until(lambda: len(router.sent()) > goal)


def times_recorded(sent, sweeps, sources):
    """How often each sent frame is in the recording, with its values and within its time error."""
    frames = [(frame.address, frame.direction, frame.sector, frame.snr) for frame in sent]
    places = defaultdict(list)
    for place, frame in enumerate(frames):
        places[frame].append(place)
    counts = np.zeros(len(sent), int)
    for row in range(len(sweeps)):
        link, heard = (sources[row], sweeps.direction[row]), sweeps.snr[row]
        wanted = [(*link, s, v) for s, v in zip(sweeps.sectors, heard, strict=True) if v == v]
        matches = [
            place
            for place in places[wanted[0]]
            if frames[place : place + len(wanted)] == wanted
            and abs(sent[place].time - sweeps.time[row]) <= sweeps.time_error[row] + CLOCK_SLACK
        ]
        assert matches, "a recorded sweep was not sent at that time"
        counts[matches[-1] : matches[-1] + len(wanted)] += 1
    return counts


def covers(event, frames):
    since, until = event.detail["since"] - CLOCK_SLACK, event.time + CLOCK_SLACK
    return since <= frames[0].time and frames[-1].time <= until


def check_account(sent, counts, events, last_read):
    assert counts.max() == 1
    first_read = next(event.time for event in events if event.kind == "connected")
    gaps = [event for event in events if event.kind == "gap"]
    losses = [e for e in events if e.kind == "loss" and e.time not in {gap.time for gap in gaps}]
    for count, run in groupby(zip(counts, sent, strict=True), key=lambda pair: pair[0]):
        frames = [frame for _, frame in run]
        if count or frames[-1].time < first_read or frames[0].time > last_read - CLOCK_SLACK:
            continue
        counted = [e for e in losses if covers(e, frames) and e.detail["frames"] == len(frames)]
        assert counted or any(covers(gap, frames) for gap in gaps), "frames vanished"
        losses = [loss for loss in losses if loss not in counted[:1]]
    assert not losses, "frames were counted as lost that were not"


def test_every_frame_is_recorded_once_or_counted_lost_or_in_a_marked_gap(tmp_path):
    path, copy = tmp_path / "run.beam", tmp_path / "copy.beam"
    with VirtualLab(routers=4, stations=8, rate=10 / 8, always_busy=True, account=True) as lab:
        lab.write_site(tmp_path / "site.toml", traffic=False)
        ap1, ap2, ap3, ap4 = lab.routers.values()
        with collector(tmp_path):
            wait_for_sweeps(path, lab, lab.routers)
            ap1.cut(inf)
            ap2.reboot(0.5)
            ap3.cut()
            ap4.garble()
            wait_for_overflow(ap1)
            wait_for_sweeps(path, lab, ["ap3", "ap4"])
            ap1.restore()
            wait_for_sweeps(path, lab, lab.routers)
        shutil.copy(path, copy)
        ap3.reboot()
        wait_for_overflow(ap4)
        with collector(tmp_path) as process:
            wait_for_sweeps(path, lab, lab.routers)
            ap4.load_firmware()
            wait_for_sweeps(path, lab, lab.routers)
            process.terminate()
            assert process.wait() == 0
        sent = {name: router.sent() for name, router in lab.routers.items()}

    assert [file.name for file in tmp_path.glob("run.beam*")] == ["run.beam"]
    assert "continuing the recording" in (tmp_path / "log").read_text()
    with Recording(path) as recording:
        sweeps, events, metadata = recording.sweeps(), recording.events(), recording.metadata
    assert len(set(sweeps.station)) == 8
    happened = {(event.router, event.kind) for event in events}
    assert happened >= {("ap1", "loss"), ("ap2", "gap"), ("ap3", "gap"), ("ap4", "gap")}
    for name, frames in sent.items():
        heard = sweeps[sweeps.router == name]
        counts = times_recorded(frames, heard, [lab.drive.addresses[s] for s in heard.station])
        own = [event for event in events if event.router == name]
        check_account(frames, counts, own, last_read=metadata["cursors"][name][3])
        assert metadata["frames"][name]["recorded"] == counts.sum()
        assert metadata["frames"][name]["lost"] == sum(e.detail.get("frames", 0) for e in own)

    # The file alone, as it was after the kill, holds the start of the same recording.
    with Recording(copy) as recording:
        copied = recording.sweeps()
    assert len(copied)
    assert np.isin(copied.time, sweeps.time).all()
