"""The node on real rclpy, as pip installs it, with the virtual lab, a collector and a service.

One robot for each mode drives all the while, so that the tests' waits overlap.
"""

import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib.metadata import distributions
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from beamtrack import load_model
from beamtrack.drive.server import serving
from beamtrack_collector.lab.live import VirtualLab
from beamtrack_collector.live_labels.inbox import Inbox
from beamtrack_collector.recording import Recording
from beamtrack_collector.routers.site import load_site
from beamtrack_ros.geometry import Pose, wrapped
from tests.collector.routers.rings import collecting
from tests.ros import robots
from tests.ros.robots import as_pose, wheels
from tests.services import running, wait_for
from tests.ssh_servers import unavailable

OK, WARN, ERROR = range(3)
DAYS_AHEAD, PACE = 96, 1.001
FILTERED = Pose(3 - 2j, 1.0)
"""Where the origin of robot2's wheels lies in the odometry that its filter gives to TF."""
TOPICS = [f"/robot{n}/{name}" for n in (1, 2) for name in ("tf", "beamtrack/pose", "initialpose")]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    if not robots.PYTHON.exists():
        unavailable("rclpy is not installed; run `make ros`")
    folder = tmp_path_factory.mktemp("ros")
    for name in ("api", "ros"):
        skipped = shutil.ignore_patterns("build", "*.egg-info")
        shutil.copytree(robots.ROOT / name, folder / name, symlinks=True, ignore=skipped)
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--target", folder / "installed"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", *options]
    subprocess.run([*pip, folder / "ros" / "beamtrack_ros"], check=True)
    return folder / "installed"


class World(SimpleNamespace):
    """robot1 publishes only /odom.

    robot2 has simulated time, frame prefixes, a filter, and an AMCL that is lost.
    robot3 has a perfect localiser, and a clock that is 96 days ahead and fast.
    """

    rival = False
    """Whether another node broadcasts robot1's map>odom."""

    def tick(self, now):
        send = self.bridge.send
        pose = wheels(self.lab, "robot1", now).numbers()
        real = {"stamp": round(now * 1e9), "frame": "odom", "child": "base_footprint"}
        send("/robot1/odom", pose=pose, **real)
        if self.rival:
            send("/robot1/tf", pose=(0, 0, 0), **real | {"frame": "map", "child": "odom"})

        pose, stamp = wheels(self.lab, "robot2", now), round((now - self.lab.drive.start) * 1e9)
        simulated = {"stamp": stamp, "frame": "/robot2/odom", "child": "robot2/base_link"}
        send("/clock", stamp=stamp)
        send("/robot2/tf", pose=FILTERED.then(pose).numbers(), **simulated)
        send("/robot2/odom", pose=pose.numbers(), **simulated)
        edge = {"frame": "robot2/map", "child": "robot2/odom", "stamp": stamp + 10**9}
        send("/robot2/tf", pose=(30, 30, 0), **edge)

        pose, soon = wheels(self.lab, "robot3", now), wheels(self.lab, "robot3", now + 1)
        correction = as_pose(self.lab.truth("robot3", now + 1)).then(soon.inverse())
        stamp = round((now + DAYS_AHEAD * 86400 + (PACE - 1) * (now - self.lab.drive.start)) * 1e9)
        send("/robot3/odom", pose=pose.numbers(), **real | {"stamp": stamp})
        edge = {"frame": "map", "child": "odom", "stamp": stamp + 10**9}
        send("/robot3/tf", pose=correction.numbers(), **edge)

    def serve(self, port=0):
        self.service = self.serving.enter_context(running(self.model, [self.stream], port=port))

    def report(self, name, level, text, since=0):
        def found():
            lines = self.bridge.since("/diagnostics", since)
            return [
                r for r in lines if (r["name"], r["level"]) == (name, level) and text in r["text"]
            ]

        return wait_for(found)[0]

    def next(self, topic, count=1):
        began = time.time()
        return wait_for(lambda: len(lines := self.bridge.since(topic, began)) >= count and lines)

    def miss(self, station, when, pose):
        truth = as_pose(self.lab.truth(station, when))
        return abs(pose.place - truth.place), abs(wrapped(pose.yaw - truth.yaw))


def wrong_clock():
    if not (libraries := list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))):
        unavailable("faketime is not installed")
    clock = {"FAKETIME": f"+{DAYS_AHEAD}d x{PACE}", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    return clock | {"LD_PRELOAD": libraries[0]}


@pytest.fixture(scope="module")
def world(installed, knn_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    env = robots.environment(folder, installed)
    world = World(model=folder / "tracker.model")
    robots.referee_as_tracker(load_model(knn_file)).save(world.model)
    with ExitStack() as stack:
        enter = stack.enter_context
        world.lab = enter(VirtualLab(stations=3, seed=3, always_busy=True))
        world.lab.write_site(folder / "site.toml", traffic=False)
        inbox, world.output = Inbox("simulated"), folder / "run.beam"
        collect_url = enter(serving(inbox, "127.0.0.1", 0, None))
        watcher = enter(collecting(load_site(folder / "site.toml"), world.output, labels=inbox))
        world.stream, world.serving = watcher.event("start").detail["stream"], enter(ExitStack())
        world.serve()
        common = {"url": world.service.url, "collect_url": collect_url, "origin": "simulated"}
        defaults = ("--params-file", installed / "share/beamtrack_ros/config/localizer.yaml")
        enter(robots.node(env, "robot1", *defaults, station="robot1", **common))
        prefixed = {"global_frame_id": "robot2/map", "use_sim_time": True}
        enter(robots.node(env, "robot2", station="robot2", mode="recover", **prefixed, **common))
        enter(robots.node(env | wrong_clock(), "robot3", station="robot3", mode="label", **common))
        world.bridge = enter(robots.bridge(env, "/diagnostics", *TOPICS))
        enter(robots.ticking(world.tick))
        yield world


def test_the_package_needs_only_httpx_and_has_what_ros_looks_for(installed):
    [package] = distributions(path=[installed])
    assert package.requires == ["httpx>=0.22"]
    assert (installed / "share/ament_index/resource_index/packages/beamtrack_ros").exists()
    assert (installed / "share/beamtrack_ros/launch/localizer.launch.py").exists()


def test_a_wrong_parameter_is_named(installed, tmp_path):
    command = robots.node_command(station=1, mode="amcl")
    env = robots.environment(tmp_path, installed)
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("beamtrack: mode: is 'amcl'; choose from localize, recover")


def test_odometry_alone_gets_poses_and_a_transform_that_follow_the_truth(world):
    world.report("robot1/beamtrack: position", OK, "tracking")
    poses = world.next("/robot1/beamtrack/pose", 30)
    edges = wait_for(lambda: world.bridge.since("/robot1/tf", poses[0]["heard"]))
    assert {(edge["frame"], edge["child"]) for edge in edges} == {("map", "odom")}
    assert len({edge["stamp"] for edge in edges}) == len(edges)
    assert {edge["stamp"] - 10**9 for edge in edges} & {pose["stamp"] for pose in poses}
    misses = [world.miss("robot1", p["stamp"] / 1e9, as_pose(p["pose"])) for p in poses]
    assert (np.median(misses, axis=0) < (0.3, 0.15)).all()
    assert 0 < poses[-1]["covariance"][0] < 1
    # As TF uses it: with the odometry of a second later.
    misses = []
    for edge in edges:
        when = edge["stamp"] / 1e9
        through_tf = as_pose(edge["pose"]).then(wheels(world.lab, "robot1", when))
        misses.append(world.miss("robot1", when, through_tf))
    assert (np.median(misses, axis=0) < (0.3, 0.15)).all()
    assert len(world.service.feed.locator.histories["robot1"].odometry) > 10


def test_a_lost_amcl_gets_a_pose_and_stays_in_charge(world):
    start = wait_for(lambda: world.bridge.heard["/robot2/initialpose"])[0]
    when = world.lab.drive.start + start["stamp"] / 1e9
    assert start["frame"] == "robot2/map"
    assert np.less(world.miss("robot2", when, as_pose(start["pose"])), (0.5, 0.3)).all()
    assert 0.04 < start["covariance"][0] < 1
    assert {edge["z"] for edge in world.bridge.heard["/robot2/tf"]} == {0}
    # The service was given the filter's odometry, and not the wheels'.
    when, *sent = world.service.feed.locator.histories["robot2"].odometry.rows()[-1]
    assert abs(as_pose(sent).place - FILTERED.then(wheels(world.lab, "robot2", when)).place) < 0.3


def test_it_gives_way_to_another_broadcaster(world):
    world.rival = True
    said = world.report("robot1/beamtrack: position", ERROR, "another node broadcasts map>odom")
    world.next("/robot1/beamtrack/pose", 3)
    assert {edge["z"] for edge in world.bridge.since("/robot1/tf", said["heard"])} == {0}
    world.rival = False


def test_it_rides_out_a_restart_and_keeps_an_initial_pose_until_then(world, monkeypatch):
    port, stopped = int(world.service.url.rpartition(":")[2]), time.time()
    world.serving.close()
    said = world.report("robot1/beamtrack: position", ERROR, "is `beamtrack serve`", stopped)
    covariance = np.diag([0.04, 0.09, 0, 0, 0, 0.01]).ravel().tolist()
    told = time.time()
    fields = {"stamp": round(told * 1e9), "covariance": covariance}

    def echoed():
        truth = world.lab.truth("robot1", told)
        world.bridge.send("/robot1/initialpose", frame="map", pose=truth, **fields)
        world.bridge.send("/robot1/initialpose", frame="odom", pose=(9, 9, 0), **fields)
        time.sleep(0.1)
        return len(world.bridge.heard["/robot1/initialpose"]) >= 8

    wait_for(echoed)
    assert not world.bridge.since("/robot1/beamtrack/pose", said["heard"])
    assert not any(edge["z"] for edge in world.bridge.since("/robot1/tf", said["heard"]))

    resets, locator = [], type(world.service.feed.locator)
    reset = locator.reset
    monkeypatch.setattr(
        locator, "reset", lambda *a: resets.append((time.time(), *a[1:])) or reset(*a)
    )
    world.serve(port)
    when, station, pose, given = wait_for(lambda: resets)[0]
    assert station == "robot1"
    assert world.miss("robot1", when, as_pose(pose))[0] < 0.3
    assert given == pytest.approx(np.diag([0.04, 0.09, 0.01]))
    wait_for(lambda: any(edge["z"] for edge in world.bridge.since("/robot1/tf", when)))

    def forgotten():
        world.bridge.send("/robot1/reinitialize_global_localization")
        time.sleep(0.1)
        return resets[-1][2] is None

    wait_for(forgotten)


def test_a_drive_labelled_live_on_a_wrong_clock_equals_the_truth(world):
    world.report("robot3/beamtrack: labels", OK, "labelling")
    world.report("robot1/beamtrack: labels", WARN, "no map>odom")
    with Recording(world.output) as recording:
        wait_for(lambda: len(xy := recording.poses("robot3").xy) and np.ptp(xy, axis=0).max() > 0.5)
        poses, robot = recording.poses("robot3"), world.lab.drive.robots["robot3"]
        assert np.hypot(*(poses.xy - robot.poses(poses.time).xy).T).max() < 0.02
        clocks = {e.detail["station"]: e.detail for e in recording.events() if e.kind == "labels"}
        assert clocks["robot3"]["offset"] == pytest.approx(-DAYS_AHEAD * 86400, abs=0.5)
        # robot1's node hears its own map>odom.
        assert len(recording.odometry("robot1")) > 10
        assert not len(recording.poses("robot1"))
