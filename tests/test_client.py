import subprocess
import sys
import time
from math import inf
from types import SimpleNamespace

import numpy as np
import pytest

from beamtrack import BeamtrackError, Client
from beamtrack.client import UnknownStationError, UnreachableError, WrongOriginError
from beamtrack_collector.recording import Recording
from beamtrack_collector.stream import Publisher
from beamtrack_collector.stream.replay import Replay
from beamtrack_inference.core.estimator import Window
from tests.services import ANY_PORT, PATIENCE, running, serving, sweeps_until, wait_for

DAYS_96 = 96 * 86400.0


@pytest.fixture(scope="module")
def served(knn_file):
    with serving(knn_file) as served:
        served.feed(sweeps_until(time.time()))
        yield served


@pytest.fixture
def client(served):
    with Client(served.url.removeprefix("http://"), timeout=PATIENCE) as client:
        yield client


def test_importing_the_client_loads_nothing_heavy():
    script = "import sys; from beamtrack import Client; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pydantic", "zmq", "fastapi", "torch"} & set(modules)


def test_a_robot_can_poll_and_subscribe(client):
    assert [station.id for station in client.stations()] == ["robot1"]
    now, pushed = client.position("robot1"), next(client.subscribe("robot1"))
    assert (pushed.x, pushed.y, pushed.origin) == (now.x, now.y, "live")
    assert client.trajectory("robot1", past=1, future=1)[-1].time > now.time
    with pytest.raises(UnknownStationError, match="nobody"):
        client.position("nobody")


def test_times_are_on_the_robots_clock_however_wrong_and_also_after_it_is_set(
    served, client, monkeypatch
):
    clock = SimpleNamespace(time=lambda: time.time() - DAYS_96, monotonic=time.monotonic)
    monkeypatch.setattr("beamtrack_api.client.clock", clock)
    assert client.clock_offset() == pytest.approx(DAYS_96, abs=30)
    asked = clock.time()
    assert client.position("robot1", at=asked).time == pytest.approx(asked, abs=1e-5)
    client.send_odometry("robot1", 1, 2, 0.5)
    odometry = served.service.feed.locator.histories["robot1"].odometry
    assert odometry.rows()[-1] == pytest.approx([time.time(), 1, 2, 0.5], abs=30)
    clock.time = time.time
    assert client.clock_offset() == pytest.approx(0, abs=30)


@pytest.mark.parametrize("heard", [True, False])
@pytest.mark.parametrize("covariance", [np.zeros((3, 3)), np.diag([0.01, 0.02, 0.03])])
def test_a_reset_starts_the_tracker_from_a_pose(knn_file, heard, covariance):
    pose = [3.0, 2.5, 1.0]
    with serving(knn_file, "replay") as served, Client(served.url, origin="replay") as client:
        sweeps = sweeps_until(1e9, seconds=30)
        if heard:
            served.feed(sweeps[:-1])
        client.reset("robot1", pose, covariance)
        # The window's earlier sweeps must not move the tracker away before it has begun.
        served.feed(sweeps[-1:] if heard else sweeps[np.array([0, -1])])
        history = served.service.feed.locator.histories["robot1"]
        assert len(history.sweeps) == 1
        window = Window(history.sweeps, history.odometry)
        assert history.memory.follower.follow(window)[0].xy[0] == pytest.approx(pose[:2], abs=0.4)
        with pytest.raises(BeamtrackError, match="give x, y and yaw"):
            client.reset("robot1", pose[:2])


def test_a_slow_loop_gets_the_newest_position_and_no_backlog(client):
    positions = client.subscribe()
    first = next(positions)
    wait_for(lambda: client.position("robot1").time > first.time + 1.5)
    assert next(positions).time > first.time + 0.4
    positions.close()


def test_a_service_that_goes_away_is_reported(knn_file):
    with serving(knn_file) as served:
        served.feed(sweeps_until(time.time()))
        client = Client(served.url, timeout=PATIENCE)
        positions = client.subscribe()
        next(positions)
    with client:
        with pytest.raises(UnreachableError):
            list(positions)
        with pytest.raises(UnreachableError, match="beamtrack serve"):
            client.stations()


def test_a_replay_cannot_reach_the_clients_of_a_live_service(knn_file, later_drive):
    with (
        Publisher(ANY_PORT, "live") as collector,
        Publisher(ANY_PORT, "replay", on_wait=lambda: None) as replay,
        running(knn_file, [collector.address, replay.address]) as service,
        Client(service.url, timeout=PATIENCE) as client,
        Recording(later_drive) as recording,
    ):
        assert collector.wait_for_subscriber(PATIENCE)
        assert replay.wait_for_subscriber(PATIENCE)
        collector.publish(sweeps_until(time.time()))
        before = wait_for(lambda: client.position("robot1"))
        Replay.of(recording, speed=inf).play(replay)
        wait_for(lambda: service.feed.ignored["other_origin"] > len(recording.sweeps()))
        for after in (client.position("robot1"), next(client.subscribe())):
            assert (after.x, after.y, after.origin) == (before.x, before.y, "live")
            assert after.server_time >= before.server_time


def test_a_client_refuses_a_service_that_is_replaying_unless_told(knn_file):
    with serving(knn_file, "replay") as served:
        served.feed(sweeps_until(1e9))
        with Client(served.url, timeout=PATIENCE) as robot:
            for call in (
                robot.stations,
                lambda: robot.position("robot1"),
                lambda: robot.trajectory("robot1"),
                lambda: next(robot.subscribe()),
                lambda: robot.send_odometry("robot1", 0, 0, 0),
                lambda: robot.reset("robot1"),
            ):
                with pytest.raises(WrongOriginError, match="replay"):
                    call()
        with Client(served.url, origin="replay", timeout=PATIENCE) as viewer:
            assert viewer.position("robot1", at=1e9).time == 1e9
