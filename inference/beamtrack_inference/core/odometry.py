"""What a robot's odometry says of a stretch of time, without the steps that no robot could make."""

from math import cos, hypot, isnan, nan, sin
from typing import NamedTuple

import numpy as np

from beamtrack_collector.records import Floats, Poses
from beamtrack_inference.core.compiled import compiled, inlined, wrapped

ODOMETRY_GAP = 0.5
"""Odometry is followed across gaps of up to this many seconds, and so far past its end."""
TOP_SPEED_FACTOR, LEAST_TOP_SPEED, TOP_SPIN = 8.0, 1.5, 4.0
"""A robot is taken never to drive so many times its usual speed, or to turn at so many rad/s."""
STAMP_JITTER = 0.05
LOOK_BACK = 1.0
"""One impossible step is a jump, and is bridged. A second within so many seconds is a fault."""
SAME_TIME = 1e-6
NO_ODOMETRY = Poses.from_rows([], "odom")


class Leg(NamedTuple):
    """A move in the robot's frame at its start, and the velocity in its frame at the end."""

    forward: float
    sideways: float
    turn: float
    speed: float
    side_speed: float
    spin: float


def top_speed(usual_speed: float) -> float:
    return max(TOP_SPEED_FACTOR * usual_speed, LEAST_TOP_SPEED)


def leg_between(odometry: Poses, start: float, end: float, known: float, top: float) -> Leg | None:
    """From the poses up to the time `known`. None where they are missing or impossible."""
    if len(odometry.time) < 2:
        return None
    leg = _leg(
        odometry.time, odometry.xy, odometry.yaw, float(start), float(end), float(known), top
    )
    return None if isnan(leg[0]) else Leg(*leg)


def legs_between(odometry: Poses, times: Floats, known: float, top: float) -> Floats:
    """(len(times) - 1, 6) The legs from each time to the next; NaN where there is none."""
    return _legs(odometry.time, odometry.xy, odometry.yaw, times, known, top)


@compiled
def _legs(time: Floats, xy: Floats, yaw: Floats, times: Floats, known: float, top: float) -> Floats:
    legs = np.empty((len(times) - 1, 6))
    for row in range(len(legs)):
        legs[row] = _leg(time, xy, yaw, times[row], times[row + 1], known, top)
    return legs


@compiled
def _leg(
    time: Floats, xy: Floats, yaw: Floats, start: float, end: float, known: float, top: float
) -> tuple[float, float, float, float, float, float]:
    last = int(np.searchsorted(time, known + SAME_TIME)) - 1
    if last < 1 or time[0] > start + SAME_TIME or end - time[last] > ODOMETRY_GAP:
        return nan, nan, nan, nan, nan, nan
    x = y = turn = speed = side_speed = spin = 0.0
    jumps = 0
    for row in range(min(max(int(np.searchsorted(time, start - LOOK_BACK)), 1), last), last + 1):
        seconds, counts = time[row] - time[row - 1], time[row] > start or row == last
        forward, sideways, turned = _step(xy, yaw, row)
        slack = seconds + STAMP_JITTER
        if seconds > ODOMETRY_GAP or isnan(turned):
            jumps = 2 if counts else 0
        elif hypot(forward, sideways) > top * slack or abs(turned) > TOP_SPIN * slack:
            jumps += 1  # and the velocity before it stands
        else:
            speed, side_speed, spin = forward / seconds, sideways / seconds, turned / seconds
        if jumps > 1:
            return nan, nan, nan, nan, nan, nan
        # Odometry lags, so its last step is carried on to the end.
        within = (end if row == last else min(time[row], end)) - max(time[row - 1], start)
        if within > 0:
            heading = turn + spin * within / 2
            x += (cos(heading) * speed - sin(heading) * side_speed) * within
            y += (sin(heading) * speed + cos(heading) * side_speed) * within
            turn += spin * within
        if time[row] >= end:
            break
    return x, y, turn, speed, side_speed, spin


@inlined
def _step(xy: Floats, yaw: Floats, row: int) -> tuple[float, float, float]:
    """The move that ends at a row, in the robot's frame halfway through it."""
    turn = wrapped(yaw[row] - yaw[row - 1])
    heading, dx, dy = (
        yaw[row - 1] + turn / 2,
        xy[row, 0] - xy[row - 1, 0],
        xy[row, 1] - xy[row - 1, 1],
    )
    return cos(heading) * dx + sin(heading) * dy, cos(heading) * dy - sin(heading) * dx, turn
