"""Bags that others recorded, against the trajectories that tf2 gives for them."""

import numpy as np
import pandas as pd
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.alignment.inputs import bag_trajectory
from beamtrack_collector.bags.reading import read_bag
from beamtrack_collector.bags.sources import Sources
from beamtrack_collector.records import wrap_angle
from beamtrack_collector.rotations import yaw_of

CASES = [
    ("tb4_nav2_mcap", "map:base_link"),
    ("tb4_nav2_mcap", "odom:base_link"),
    ("tb4_nav2_mcap", "/amcl_pose"),
    ("tb4_nav2_mcap", "/odom"),
    ("tb3_walker_db3/rosbag_recording", "odom:base_link"),
    ("tb3_walker_db3/rosbag_recording", "/odom"),
    ("evo_tf_ros1/tf_example.bag", "odom:base_link"),
    ("evo_tf_db3/tf_example", "odom:base_link"),
    ("tb3_fuse_bz2/turtlebot3.bag", "/odom"),
    ("turtlesim_lz4/example-lz4.bag", "world:turtle1"),
]


@pytest.mark.parametrize(("bag", "source"), CASES)
def test_a_bag_gives_its_trajectory(data, bag, source):
    name = source[1:] if source.startswith("/") else f"tf_{source.replace(':', '.')}"
    expected = np.loadtxt(data / "bags" / bag.partition("/")[0] / f"{name}.tum")
    sources = Sources(read_bag([data / "bags" / bag]))
    motion = sources.motion(sources.choose(source))
    exact = motion.at(expected[:, 0])
    assert exact.xy == pytest.approx(expected[:, 1:3], abs=1e-5)
    assert wrap_angle(exact.yaw - yaw_of(expected[:, 4:])) == pytest.approx(0, abs=1e-5)
    poses = bag_trajectory(sources, sources.choose(source), None).poses
    # AMCL's first pose is from before the bag began, so no odometry shows the rest after it.
    assert np.isfinite(poses.at(expected[1:, 0]).yaw).mean() > 0.99


@pytest.mark.parametrize(
    ("bag", "cause"),
    [
        ("tb3_inorbit_whole_seconds/rosbag_demo.bag", "98% .* repeated stamps"),
        ("scan_only_2010/demo.bag", "holds no poses"),
        ("turtlesim_lz4/example-lz4.bag", "world:turtle1, world:turtle2"),
        ("tb3_walker_db3/rosbag_recording", "no poses in the map frame"),
    ],
)
def test_a_bag_is_refused_by_name(data, bag, cause):
    with pytest.raises(BeamtrackError, match=f"{bag}.*{cause}"):
        Sources(read_bag([data / "bags" / bag])).choose()


def test_the_command_writes_the_map_poses_of_a_turtlebot_4(data, beamtrack, tmp_path):
    folder = data / "bags" / "tb4_nav2_mcap"
    assert "map:base_link" in beamtrack("poses", folder, "-o", tmp_path / "poses.csv").stdout
    table = pd.read_csv(tmp_path / "poses.csv")
    time, x, y = np.loadtxt(folder / "tf_map.base_link.tum", usecols=(0, 1, 2)).T
    errors = np.hypot(
        np.interp(time, table.time, table.x) - x, np.interp(time, table.time, table.y) - y
    )
    assert list(table) == ["time", "x", "y", "yaw"]
    assert np.diff(table.time) == pytest.approx(0.1)
    assert np.median(errors) < 0.01
