"""Poses from a robot, through the sender, the server and the labeller, into a recording."""

import time
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack.drive.server import serving
from beamtrack_api import client as client_module
from beamtrack_api import labels as labels_module
from beamtrack_api.errors import BeamtrackError
from beamtrack_api.labels import LabelSender
from beamtrack_collector.lab.live import VirtualLab
from beamtrack_collector.lab.simulation import Drive
from beamtrack_collector.live_labels.inbox import Inbox
from beamtrack_collector.live_labels.labeller import NO_CORRECTION, UNCORRECTED, Labeller
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.records import Poses, Sweeps, wrap_angle
from beamtrack_collector.routers.site import load_site
from beamtrack_collector.stream.keys import make_keys, read_token
from tests.collector.routers.rings import collecting

START = 1_700_000_000.0
ROBOT = Drive(seed=4, start=START).robots["robot1"]
LOOPBACK = ("127.0.0.1", 0)


def edges(times, robot=ROBOT):
    """The odometry, and the map>odom of a perfect localiser, which dates it 1 s ahead."""
    wheels, truth = robot.odometry(times), robot.poses(times)
    turn = truth.yaw - wheels.yaw
    place = truth.xy @ [1, 1j] - wheels.xy @ [1, 1j] * np.exp(1j * turn)
    return wheels, Poses(times + 1, np.column_stack([place.real, place.imag]), wrap_angle(turn))


def add_to(sender, times, monotonic_of, robot=ROBOT):
    wheels, corrections = edges(times, robot)
    for pair in zip(wheels.rows().tolist(), corrections.rows().tolist(), strict=True):
        for edge, (when, *pose) in zip(("odometry", "corrections"), pair, strict=True):
            sender.add(edge, monotonic_of(when), *pose)


def worst_error(poses):
    return np.hypot(*(poses.xy - ROBOT.poses(poses.time).xy).T).max()


@pytest.fixture
def recording(tmp_path):
    with RecordingWriter.create(tmp_path / "run.beam") as recording:
        recording.add_sweeps(Sweeps.build([START], [0], [1.0], router="ap", station="robot1"))
        yield recording


def store(recording, stretches):
    for station, kind, span, poses in stretches:
        recording.replace_poses(station, poses, kind, span)


def labelled(recording, wheels, corrections, step=2.0):
    labeller = Labeller("robot1", "map", "odom")
    for end in np.arange(wheels.time[0], wheels.time[-1] + step, step):
        # Batches overlap, as after a lost answer.
        labeller.add(wheels.between(end - 2 * step, end), corrections.between(end - step, end + 1))
        store(recording, labeller.stretches())
    return recording.poses(), labeller.problem


def test_a_long_drive_is_labelled_in_few_blocks_but_not_across_a_jump(recording):
    wheels, corrections = edges(START + np.arange(3001) / 20)
    wrong = corrections.time < START + 100.01
    corrections.xy[wrong] += 2.9
    poses, problem = labelled(recording, wheels, corrections[::4])
    assert worst_error(poses.between(START + 100.2, np.inf)) < 0.02
    assert np.diff(poses.time).max() == pytest.approx(0.2, abs=1e-3)
    assert (len(poses), len(recording.odometry()), problem) == (1490, 1501, "")
    assert len(recording._query("SELECT 1 FROM poses")) < 15


def test_without_a_localiser_there_is_only_odometry_and_the_cause(recording):
    wheels, corrections = edges(START + np.arange(200) / 20)
    corrections.xy[:], corrections.yaw[:] = 1, 0
    for sent, cause in ((corrections[:0], NO_CORRECTION), (corrections, UNCORRECTED)):
        poses, problem = labelled(recording, wheels, sent)
        assert (len(poses), len(recording.odometry()), problem) == (0, 100, cause)


VALUES = st.sampled_from([0.0, 0.01, 1.0, -1e8]) | st.floats(-3, 3)
ROWS = st.lists(st.tuples(st.floats(0, 3) | st.floats(0, 200), VALUES, VALUES, VALUES), max_size=12)


@given(st.lists(st.tuples(ROWS, ROWS), max_size=4))
def test_no_samples_stop_the_collector_or_make_a_label_that_is_no_pose(batches):
    labeller = Labeller("robot1", "map", "odom")
    for batch in batches:
        labeller.add(*(Poses.from_rows(sorted(rows)).shifted(START) for rows in batch))
        for _, _, (start, end), poses in labeller.stretches():
            assert np.isfinite(poses.rows()).all()
            assert ((start <= poses.time) & (poses.time <= end)).all()


def test_a_long_gap_is_filled_though_the_robots_clock_drifts_and_steps(recording, monkeypatch):
    """Both machines' time is simulated. Through the gap, the drift alone is worth 10 cm."""
    world = SimpleNamespace(now=START, stepped=96 * 86400.0)

    def monotonic_of(when):
        return 500 + (when - START) * 1.002

    robot_clock = SimpleNamespace(monotonic=lambda: monotonic_of(world.now))
    robot_clock.time = lambda: START + world.stepped + robot_clock.monotonic()
    for module in (client_module, labels_module):
        monkeypatch.setattr(module, "clock", robot_clock)
    inbox = Inbox("live")
    inbox.stations = ["robot1"]
    inbox.begin(lambda: world.now, continued=False)
    with serving(inbox, *LOOPBACK, None) as url, LabelSender(url, "robot1") as sender:
        for seconds, online in [(1, True), (1, True), (1, False), (250, False), (1, True)]:
            add_to(sender, world.now + np.arange(20 * seconds) / 20, monotonic_of)
            world.now += seconds
            world.stepped -= 3600 * (seconds > 1)
            inbox.clock = (lambda: world.now) if online else None
            if online:
                for _ in range(2):
                    sender.send("map", "odom")
                store(recording, inbox.take()[0])
            else:
                with pytest.raises(BeamtrackError):
                    sender.send("map", "odom")
    poses = recording.poses()
    assert len(poses) == pytest.approx(2530, abs=2)
    assert worst_error(poses) < 0.02


def test_the_server_names_what_it_refuses(tmp_path):
    inbox = Inbox("simulated")
    inbox.stations = ["robot1"]
    inbox.begin(time.time, continued=False)
    with pytest.raises(BeamtrackError, match="need a token"), serving(inbox, "0.0.0.0", 0, None):
        pass
    make_keys(tmp_path / "keys")
    right = {"station": "robot1", "token": read_token(tmp_path / "keys"), "origin": "simulated"}
    with serving(inbox, *LOOPBACK, tmp_path / "keys") as url:
        with LabelSender(url, **right) as sender:
            assert sender.send("map", "odom") is None
        for wrong, frame, cause in [
            ({"token": None}, "map", "Authorization: "),
            ({"origin": "live"}, "map", "this recording is simulated"),
            ({"station": "robot2"}, "map", "is not recorded; these are: robot1"),
            ({}, "world", "began with map>odom"),
        ]:
            sender = LabelSender(url, **right | wrong)
            with sender, pytest.raises(BeamtrackError, match=cause):
                sender.send(frame, "odom")
            assert "token" in wrong or cause in inbox.alarms({})["labels"]
        options = {"headers": {"Authorization": f"Bearer {right['token']}"}, "trust_env": False}
        answer = httpx.post(f"{url}/v1/stations/robot1/labels", content=b"\xff[", **options)
        assert (answer.status_code, answer.json()["detail"][:6]) == (422, "body: ")


def test_a_continued_recording_takes_the_backlog_and_refuses_another_frame(tmp_path):
    output, shift = tmp_path / "run.beam", time.monotonic() - time.time()
    with VirtualLab(rate=8, always_busy=True, start=time.time() - 60) as lab:
        lab.write_site(tmp_path / "site.toml")
        site, robot = load_site(tmp_path / "site.toml"), lab.drive.robots["robot1"]
        with collecting(site, output) as watcher:
            watcher.more_sweeps()
        for frame in ("map", "world"):
            inbox = Inbox("simulated")
            with (
                serving(inbox, *LOOPBACK, None) as url,
                collecting(site, output, labels=inbox) as watcher,
                LabelSender(url, "robot1", origin="simulated") as sender,
            ):
                watcher.more_sweeps()
                add_to(sender, lab.drive.start + np.arange(600) / 20, shift.__add__, robot)
                sender.send(frame, "odom")
                watcher.event("labels")
                if frame == "world":
                    cause = watcher.until(lambda w=watcher: w.status.alarms.get("labels of robot1"))
    assert cause == "the robot's frame is 'world', and the recording has poses in 'map'"
    with Recording(output) as recording:
        assert (recording.poses().frame, len(recording.poses()) // 10) in [("map", 28), ("map", 29)]
