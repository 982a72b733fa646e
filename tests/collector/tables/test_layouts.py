"""One arc, as other programs write it."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.tables.poses import Layout, read_poses

SECONDS = np.arange(30) / 4
TIME, X, Y, YAW = 1.7e9 + SECONDS, 3 * np.cos(SECONDS / 4), 3 * np.sin(SECONDS / 4), SECONDS / 3
ZERO, QZ, QW = 0 * X, np.sin(YAW / 2), np.cos(YAW / 2)
ROS = "{0}position.x,{0}position.y,{0}position.z," + ",".join(
    f"{{0}}orientation.{a}" for a in "xyzw"
)
POSE = [X, Y, ZERO, ZERO, ZERO, QZ, QW]
MOTIVE = """Format Version,1.23,Capture Frame Rate,120.0,Length Units,Millimeters

,Type{types}
,Name{names}
,{groups}
Frame,Time (Seconds){axes}"""


def motive(second_kind):
    groups = ",Rotation" * 4 + ",Position" * 6
    types = ",Rigid Body" * 7 + f",{second_kind}" * 3
    header = MOTIVE.format(
        types=types, names=",cart" * 10, groups=groups, axes=",X,Y,Z,W" + ",X,Y,Z" * 2
    )
    return header, [np.arange(30), TIME, ZERO, QZ, ZERO, QW, X * 1e3, ZERO + 90, -Y * 1e3, Y, X, X]


FILES = {
    "TUM": (None, [TIME, *POSE], " ", Layout()),
    "TUM with a comment": ("# timestamp tx ty tz qx qy qz qw", [TIME, *POSE], " ", Layout()),
    "EuRoC": (
        "#timestamp [ns], p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], "
        "q_RS_y [], q_RS_z [], v_RS_R_x [m s^-1]",
        [TIME * 1e9, X, Y, ZERO, QW, ZERO, ZERO, QZ, Y],
        ",",
        Layout(),
    ),
    "rostopic": (
        f"%time,field.header.stamp,{ROS.format('field.pose.pose.')},field.twist.twist.linear.x",
        [TIME * 1e9 + 2e9, TIME * 1e9, *POSE, Y],
        ",",
        Layout(),
    ),
    "ROS 2 fields": (
        f"Time,header.stamp.sec,header.stamp.nanosec,{ROS.format('pose.')}",
        [TIME + 2, TIME // 1, TIME % 1 * 1e9, *POSE],
        ",",
        Layout(),
    ),
    "Motive": (*motive("Rigid Body Marker"), ",", Layout(up="y")),
    "one of Motive's bodies": (
        *motive("Rigid Body"),
        ",",
        Layout("x=7,y=8,z=9,qx=3,qy=4,qz=5,qw=6", "y"),
    ),
    "z down": ("time,x,y,yaw", [TIME, X, -Y, -YAW], ",", Layout(up="-z")),
    "named": (
        "when;East;y;north;yaw",
        [TIME, X, X, Y, YAW],
        ";",
        Layout("time=when,x=east,y=north"),
    ),
    "numbered": (None, [Y * 100, X, TIME, YAW], ",", Layout("time=3,x=2,y (cm)=1,yaw=4")),
}


def read(folder, header, columns, separator, layout):
    np.savetxt(
        folder / "poses",
        np.column_stack(columns),
        "%.17g",
        separator,
        header=header or "",
        comments="",
    )
    [(_, poses)] = read_poses(folder / "poses", layout=layout)
    return poses.rows()


@pytest.mark.parametrize("name", FILES)
def test_each_layout_gives_the_same_poses(tmp_path, name):
    expected = np.column_stack([TIME, X, Y, YAW])
    assert read(tmp_path, *FILES[name]) == pytest.approx(expected, abs=1e-6, rel=0)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Motive", "not move in the x-y plane.*--up y"),
        ("one of Motive's bodies", "2 columns for x.*--columns"),
        ("named", "no header.*--columns"),
        ("numbered", "no header.*--columns"),
    ],
)
def test_an_ambiguous_layout_is_refused_with_its_option(tmp_path, name, cause):
    with pytest.raises(BeamtrackError, match=cause):
        read(tmp_path, *FILES[name][:-1], Layout())


@pytest.mark.parametrize(("degrees", "refused"), [(8, False), (35, True), (90, True)])
def test_a_ramp_is_a_floor_and_a_steep_slope_is_not(tmp_path, degrees, refused):
    position = Rotation.from_euler("y", degrees, True).apply(np.column_stack([X, Y, ZERO]))
    table = "time,x,y,z", [TIME, *position.T], ","
    if refused:
        with pytest.raises(BeamtrackError, match="--up"):
            read(tmp_path, *table, Layout())
    assert read(tmp_path, *table, Layout(up="z" if refused else None))[:, 2] == pytest.approx(Y)
