from collections import defaultdict

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from beamtrack_collector.lab.bag import write_bag
from beamtrack_collector.lab.simulation import Drive


def edges_and_topics(path):
    """Each transform by its child frame and its stamp, as a complex offset and a complex turn."""
    edges = defaultdict(dict)
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            for edge in getattr(reader.deserialize(data, connection.msgtype), "transforms", []):
                move, turn = edge.transform.translation, edge.transform.rotation
                stamp = edge.header.stamp.sec + edge.header.stamp.nanosec / 1e9
                edges[edge.child_frame_id][stamp] = (
                    move.x + 1j * move.y,
                    (turn.w + 1j * turn.z) ** 2,
                )
        return edges, set(reader.topics)


@pytest.mark.parametrize(("stations", "prefix"), [(1, ""), (2, "robot2/")])
def test_the_chain_gives_the_true_poses_on_the_robots_clock(tmp_path, stations, prefix):
    drive = Drive(stations=stations, route="roam")
    write_bag(tmp_path / "robot.mcap", drive, 70, scans=True, clock_offset=-20.25)
    edges, topics = edges_and_topics(tmp_path / "robot.mcap")
    assert {"/tf", "/tf_static", f"/{prefix}odom", f"/{prefix}scan"} <= topics
    assert len(edges[f"{prefix}base_link"]) == 1
    stamps = np.array(list(edges[f"{prefix}odom"]))
    assert stamps[[0, -1]] - drive.start == pytest.approx([-20.25, 49.75])
    origin, turn = np.transpose(list(edges[f"{prefix}odom"].values()))
    place, heading = np.transpose([edges[f"{prefix}base_footprint"][stamp] for stamp in stamps])
    truth = drive.robots[f"robot{stations}"].poses(stamps + 20.25)
    assert origin + turn * place == pytest.approx(truth.xy @ [1, 1j], abs=1e-5)
    assert turn * heading == pytest.approx(np.exp(1j * truth.yaw), abs=1e-5)


def test_odom_reports_a_negative_speed_while_the_robot_reverses(tmp_path):
    drive = Drive(route="awkward")
    write_bag(tmp_path / "robot.mcap", drive, 60)
    with AnyReader([tmp_path / "robot.mcap"]) as reader:
        speeds = [
            reader.deserialize(data, connection.msgtype).twist.twist.linear.x
            for connection, _, data in reader.messages(reader.topics["/odom"].connections)
        ]
    poses = drive.robots["robot1"].poses(drive.start + np.arange(len(speeds) + 1) / 20)
    true = 20 * (np.diff(poses.xy @ [1, 1j]) * np.exp(-1j * poses.yaw[1:])).real
    assert true.min() < -0.05
    assert speeds == pytest.approx(true, abs=0.03)
