import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.alignment.inputs import bag_trajectory
from beamtrack_collector.bags.reading import read_bag
from beamtrack_collector.bags.sources import Sources
from beamtrack_collector.records import wrap_angle
from beamtrack_collector.resampling import GAPS, JUMPS
from tests.bags import START, BagMaker, turn


@pytest.fixture
def sources(tmp_path):
    return lambda maker: Sources(read_bag([maker.write(tmp_path / "run")]))


@pytest.fixture
def follow(sources):
    def trajectory(maker, name=None):
        found = sources(maker)
        return bag_trajectory(found, found.choose(name), None)

    return trajectory


def elapsed(trajectory):
    return np.round(trajectory.poses.time - START, 1).tolist()


def test_a_bag_without_poses_lists_its_topics(follow):
    maker = BagMaker()
    maker.scan(START)
    with pytest.raises(BeamtrackError, match=r"holds no poses.*/scan"):
        follow(maker)


def test_an_unknown_source_lists_the_real_ones(follow):
    with pytest.raises(
        BeamtrackError, match=r"/typo gives no poses.*map:base_link, odom:base_link"
    ):
        follow(BagMaker().drive(), "/typo")


def test_odometry_is_never_taken_for_the_map(sources):
    maker = BagMaker()
    for step in range(20):
        maker.pose("/odom", START + step / 10, 0.0, frame="odom", child="base_link")
        maker.pose("/initialpose", START + step / 10, 0.0)
    found = sources(maker)
    with pytest.raises(BeamtrackError, match=r"no poses in the map frame.*/odom \(in odom\)"):
        found.choose()
    assert found.motion(found.choose("odom")).resampled().poses.frame == "odom"


def test_tf_is_preferred_to_amcl_pose_and_the_wheels_are_found(sources):
    maker = BagMaker().drive()
    for step in range(5):
        maker.pose("/amcl_pose", START + step, 0.0)
        maker.pose("/odom", START + step, 0.0, frame="odom", child="base_link")
    found = sources(maker)
    assert found.choose().name == "map:base_link"
    assert found.odometry(found.choose()).name == "/odom"


def test_each_edge_is_interpolated_alone_and_never_extrapolated(follow):
    maker = BagMaker()
    for step in range(101):
        maker.tf(START + step / 20, "odom", "base_link", 0.01 * step)
    for second in (2, 3, 4, 5, 6):  # AMCL starts late and dates its transform ahead
        maker.tf(START + second, "map", "odom", 0.0, 0.1 * second, recorded=START + second - 1)
    trajectory = follow(maker)
    seconds = np.arange(20, 51) / 10
    assert elapsed(trajectory) == seconds.tolist()
    assert trajectory.poses.xy == pytest.approx(np.outer(seconds, (0.2, 0.1)), abs=1e-6)


@pytest.mark.parametrize("rate", [2, 10, 30])
@pytest.mark.parametrize(("shift", "yaw"), [(2.9, 0.0), (0.0, 2.0)])
def test_nothing_is_labelled_across_a_jump(follow, rate, shift, yaw):
    maker = BagMaker()
    for step in range(5 * rate + 1):
        jumped = step / rate > 2.55
        maker.tf(START + step / rate, "map", "odom", shift * jumped, 0.0, turn(yaw * jumped))
    for step in range(101):
        maker.tf(START + step / 20, "odom", "base_link")
    trajectory = follow(maker)
    labels = trajectory.poses.at(START + np.arange(0, 5, 0.003))
    assert trajectory.counts[JUMPS] == 1
    assert set(np.round(labels.xy[:, 0] + labels.yaw, 6)[np.isfinite(labels.yaw)]) == {
        0,
        shift + yaw,
    }
    assert np.isfinite(labels.yaw).mean() > 0.85


def test_a_correction_far_from_the_origin_of_odom_is_no_jump(follow):
    maker = BagMaker()
    for step in range(21):
        yaw = 0.05 * (step > 10)
        origin = (50 - 50 * np.cos(yaw), -50 * np.sin(yaw))
        maker.tf(START + step / 10, "map", "odom", *origin, turn(yaw))
        maker.tf(START + step / 10, "odom", "base_link", 50.0)
    trajectory = follow(maker)
    assert (trajectory.counts[JUMPS], len(trajectory.poses)) == (0, 21)


@pytest.mark.parametrize(("detour", "rows"), [(0.0, 361), (3.0, 22 + 30), (None, 22 + 30)])
def test_amcl_pose_is_bridged_only_where_the_odometry_stood(follow, detour, rows):
    maker, seconds = BagMaker(), np.arange(361) / 10
    x = np.interp(seconds, [0, 2.1, 32, 36], [1.0, 1.42, 1.42, 2.22])
    for step in (0, 10, 21, 331, 340, 350, 360):
        maker.pose("/amcl_pose", START + seconds[step], x[step])
    for second, wheels in zip(seconds, x, strict=True) if detour is not None else ():
        away = np.interp(second, [5, 17, 30], [0, detour, 0])
        maker.pose("/odom", START + second, wheels, away, frame="odom", child="base_link")
    poses = follow(maker).poses
    assert len(poses) == rows
    assert poses.xy[:, 0] == pytest.approx(np.interp(poses.time - START, seconds, x), abs=1e-5)


@pytest.mark.parametrize(("silence", "speed", "gaps"), [(20, 0.2, 0), (60, 0.0, 0), (60, 0.2, 1)])
def test_odometry_carries_a_silent_localiser_only_for_a_while(follow, silence, speed, gaps):
    maker = BagMaker()
    for second in range(silence + 5):
        maker.tf(START + second, "odom", "base_link", 1 + speed * second)
        if not 2 < second < silence + 2:
            maker.tf(START + second, "map", "odom", 0.1 * (second > 2))
    assert follow(maker).counts[GAPS] == gaps


@pytest.mark.parametrize(
    ("topic", "x", "seconds"), [("/tf_static", 1.0, 5), ("/tf", 0.0, 5), ("/tf", 1.0, 60)]
)
def test_odometry_pinned_to_the_map_is_taken_only_by_name(sources, topic, x, seconds):
    maker = BagMaker()
    for second in range(seconds + 1):
        maker.tf(START + second, "map", "odom", x, topic=topic)
        maker.tf(START + second, "odom", "base_link", 0.2 * second)
    found = sources(maker)
    with pytest.raises(BeamtrackError, match=r"map>odom never changes.*--source map:base_link"):
        found.choose()
    assert len(found.motion(found.choose("map:base_link")).resampled().poses) == 10 * seconds + 1


def test_a_moving_edge_without_stamps_is_dated_by_the_recorder(follow):
    maker = BagMaker()
    for step in range(11):
        maker.tf(0, "map", "base_link", 0.02 * step, recorded=START + step / 10)
    trajectory = follow(maker)
    assert trajectory.poses.xy[:, 0] == pytest.approx(
        0.2 * (trajectory.poses.time - START), abs=1e-6
    )
    assert "map>base_link dated by record time" in str(trajectory)


def test_a_static_edge_with_two_values_is_refused(follow):
    maker = BagMaker().drive(1)
    for x in (0.0, 0.3):
        maker.tf(START, "base_link", "antenna", x, topic="/tf_static")
    with pytest.raises(BeamtrackError, match="base_link>antenna is published as static, with diff"):
        follow(maker, "map:antenna")


@pytest.mark.parametrize(("x", "yaw"), [(0.05, 0.0), (0.0, 0.05)])
def test_a_forgotten_publisher_beside_the_localiser_is_refused(follow, x, yaw):
    maker = BagMaker()
    for step in range(50):
        maker.tf(START + step / 10, "odom", "base_link", 0.02 * step)
        maker.tf(START + step / 10, "map", "odom")
        maker.tf(START + step // 2 / 5 + 0.03, "map", "odom", x, 0.0, turn(yaw))
    with pytest.raises(BeamtrackError, match="two publishers"):
        follow(maker)


def test_slam_toolbox_may_repeat_a_stamp_for_a_second(follow):
    maker = BagMaker()
    for step in range(251):
        maker.tf(START + step // 50, "map", "odom", 0.03 * (step // 75), recorded=START + step / 50)
        maker.tf(START + step / 50, "odom", "base_link", step / 250)
    assert len(follow(maker).poses) == 51


@pytest.mark.parametrize("name", ["map:base_link", "map:base_footprint"])
@pytest.mark.parametrize(
    "order", [("base_footprint", "base_link"), ("base_link", "base_footprint")]
)
def test_the_tree_is_searched_whichever_base_is_on_top(follow, name, order):
    maker = BagMaker()
    maker.tf(0, *order, 0.5, topic="/tf_static", recorded=START)
    for step in range(11):
        maker.tf(START + step / 10, "map", order[0], 1.0, 0.0, turn(np.pi / 2))
    expected = (1.0, 0.5 * name.endswith(order[1]))
    assert follow(maker, name).poses.xy[0] == pytest.approx(expected)


def test_a_chain_may_climb_the_tree_through_tilted_frames(follow):
    maker, (first, second) = BagMaker(), Rotation.random(2, rng=1)
    for step in range(11):
        maker.tf(START + step / 10, "world", "camera", 1.0, 2.0, tuple(first.as_quat()))
        maker.tf(START + step / 10, "world", "base_link", 3.0, -1.0, tuple(second.as_quat()))
    poses = follow(maker, "camera:base_link").poses
    assert poses.xy[3] == pytest.approx(first.inv().apply([2.0, -3.0, 0.0])[:2])
    assert poses.yaw[3] == pytest.approx((first.inv() * second).as_euler("ZYX")[0])


def test_old_spellings_of_frames_topics_and_types_are_accepted(follow):
    maker = BagMaker("bag")
    for step in range(11):
        maker.tf(START + step / 10, "/map", "/base_link", 2.0, topic="tf", kind="tf/tfMessage")
    poses = follow(maker, "/map:/base_link").poses
    assert (len(poses), poses.frame, poses.xy[0, 0]) == (11, "map", 2.0)


@pytest.mark.parametrize(
    ("where", "listed"),
    [
        (lambda name: {"prefix": f"{name}/"}, "map:a/base_link, map:b/base_link"),
        (lambda name: {"topic": f"/{name}/tf"}, "/a/tf:map:base_link, /b/tf:map:base_link"),
    ],
)
def test_several_robots_are_kept_apart(sources, where, listed):
    found = sources(BagMaker().drive(y=1.0, **where("a")).drive(y=2.0, **where("b")))
    with pytest.raises(BeamtrackError, match=f"several sources.*{listed}"):
        found.choose()
    chosen = found.choose(station="b")
    assert found.motion(found.named(chosen.name)).resampled().poses.xy[0, 1] == 2.0
    assert found.odometry(chosen).robot == "b"


def test_quaternions_are_normalised_and_turn_the_short_way(follow):
    maker = BagMaker()
    for second, (yaw, scale) in enumerate([(3.0, 2.0), (-3.0, -0.5), (-2.8, 1.0)]):
        maker.pose("/pose", START + second, 0.0, rotation=tuple(scale * np.array(turn(yaw))))
    maker.pose("/pose", START + 1.5, 9.0, rotation=(0.0, 0.0, 0.0, 0.0))
    maker.pose("/pose", START + 1.7, np.nan)
    poses = follow(maker).poses
    assert wrap_angle(poses.yaw[::5] - [3.0, np.pi, -3.0, -2.9, -2.8]) == pytest.approx(0, abs=1e-6)
    assert not poses.xy.any()


def test_repeated_stamps_are_dropped_and_counted(follow):
    maker = BagMaker()
    for step in range(100):  # as slam_toolbox repeats its transform between scans
        maker.tf(START + step // 10 / 5, "map", "base_link", 0.04 * (step // 10))
    assert "repeated stamps dropped: 90" in str(follow(maker))


def test_stamps_in_whole_seconds_are_refused(follow):
    maker = BagMaker()
    for step in range(100):
        maker.pose("/pose", START + step // 10, 0.02 * step)
    with pytest.raises(BeamtrackError, match="90% of its 100 poses have repeated stamps"):
        follow(maker)


def test_edges_on_different_clocks_are_refused_with_both_ranges(follow):
    maker = BagMaker()
    for step in range(11):
        maker.tf(START + step, "map", "odom")
        maker.tf(100 + step, "odom", "base_link")
    with pytest.raises(BeamtrackError, match=r"1700000000.0 to 1700000010.0.*100.0 to 110.0"):
        follow(maker)


@pytest.mark.parametrize("delay", [0.0, 0.02])
def test_two_publishers_of_one_edge_are_refused(follow, delay):
    with pytest.raises(BeamtrackError, match="flip between two tracks"):
        follow(BagMaker().drive().drive(start=START + delay, y=3.0))
