"""A robot that is parked or carried off on its route, and odometry that goes wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np
from numpy.typing import NDArray

from beamtrack_collector.lab.faults import MAX_SECONDS, Fault
from beamtrack_collector.lab.robot import Robot
from beamtrack_collector.records import Flags, Floats, Poses, wrap_angle

Places = NDArray[np.complex128]
"""x + iy, so that a turn is a product."""

BRAKING_SECONDS, BRAKING_STEPS = 1.0, 21
CARRYING_SPEED, CARRYING_TURN_RATE = 1.0, 3.0
"""Metres and radians a second."""
LOOK_AHEAD = np.arange(0, 1800, 0.1)
"""Seconds of its route in which a robot that is carried must get far enough away."""
STAGES = {"slip": 0, "frozen": 0, "restart": 1, "jump": 1, "unit": 2}
"""Odometry is counted at the wheels, then added up in a frame, and then written in a unit."""
PER_METRE = {"cm": 100, "mm": 1000}


@dataclass(frozen=True, slots=True)
class _OdometryFault:
    fault: Fault
    places: Places
    yaws: Floats
    """What the odometry read, without this fault, when it began and when it ended."""


class FaultyRobot:
    """A `Robot` with its faults, if it has any."""

    def __init__(self, robot: Robot, faults: Sequence[Fault], start: float) -> None:
        self._robot, self._start = robot, start
        # Parking holds the route's clock back, and carrying runs it ahead. These are seconds into
        # the drive, and by how much that clock leads at each.
        self._seconds, self._leads = np.zeros(1), np.zeros(1)
        odometry = [fault for fault in faults if fault.kind in STAGES]
        for fault in faults:
            if fault.kind in ("parked", "carried") and fault.start < self._seconds[-1]:
                fault.refuse(
                    f"{fault.target} is still parked or being carried then; choose another second"
                )
            if fault.kind == "parked":
                self._park(fault)
            elif fault.kind == "carried":
                self._carry(fault)
                odometry.append(replace(fault, kind="frozen", end=self._seconds[-1]))
        self._odometry_faults: list[_OdometryFault] = []
        for fault in sorted(odometry, key=lambda fault: (STAGES[fault.kind], fault.start)):
            ends = np.array([fault.start, fault.end if fault.end < inf else fault.start])
            self._odometry_faults.append(_OdometryFault(fault, *self._reading(start + ends)))

    def poses(self, times: Floats) -> Poses:
        return replace(self._robot.poses(self._on_route(times)), time=times)

    def odometry(self, times: Floats) -> Poses:
        places, yaws = self._reading(times)
        return Poses(times, np.column_stack([places.real, places.imag]), yaws, "odom")

    def _on_route(self, times: Floats) -> Floats:
        return np.asarray(times + np.interp(times - self._start, self._seconds, self._leads))

    def _reading(self, times: Floats) -> tuple[Places, Floats]:
        sound = self._robot.odometry(self._on_route(times))
        places, yaws = _places(sound), sound.yaw
        for each in self._odometry_faults:
            begin, end = self._start + each.fault.start, self._start + each.fault.end
            _spoil(each, places, yaws, (times >= begin) & (times < end), times >= end)
        return places, yaws

    def _change_pace(self, seconds: Floats, leads: Floats) -> None:
        self._seconds = np.r_[self._seconds, seconds]
        self._leads = np.r_[self._leads, self._leads[-1] + leads]

    def _park(self, fault: Fault) -> None:
        """Brake from the fault's start, and be back at full speed at its end."""
        length = min(fault.end, 2 * MAX_SECONDS) - fault.start
        ramp = min(BRAKING_SECONDS, length / 2)
        steps = np.linspace(0, ramp, BRAKING_STEPS)
        braking = steps**2 / (2 * ramp)
        lost = np.r_[braking, length - ramp - braking[::-1]]
        self._change_pace(fault.start + np.r_[steps, length - ramp + steps], -lost)

    def _carry(self, fault: Fault) -> None:
        """At a walking pace, along the way that it would have driven, round the furniture."""
        way = self.poses(self._start + fault.start + LOOK_AHEAD)
        places = _places(way)
        far = np.flatnonzero(np.abs(places - places[0]) >= float(fault.value))
        if not len(far):
            fault.refuse(f"the route never leads {fault.value} m from there; carry it less far")
        walking = np.abs(np.diff(places[: far[0] + 1])) / CARRYING_SPEED
        turning = np.abs(wrap_angle(np.diff(way.yaw[: far[0] + 1]))) / CARRYING_TURN_RATE
        taken = np.r_[0, np.cumsum(walking + turning + 1e-5)]
        self._change_pace(fault.start + taken, LOOK_AHEAD[: len(taken)] - taken)


def _spoil(each: _OdometryFault, places: Places, yaws: Floats, during: Flags, after: Flags) -> None:
    """Change a reading in place. What the wheels miscounted stays lost when the fault ends."""
    value, (first, last), (first_yaw, last_yaw) = each.fault.value, each.places, each.yaws

    def carry_on(rows: Flags, was: complex, now: complex, turn: float) -> None:
        places[rows] = now + (places[rows] - was) * np.exp(1j * turn)
        yaws[rows] = wrap_angle(yaws[rows] + turn)

    match each.fault.kind:
        case "frozen":
            places[during], yaws[during] = first, first_yaw
            carry_on(after, last, first, first_yaw - last_yaw)
        case "slip":
            places[during] = first + float(value) * (places[during] - first)
            carry_on(after, last, first + float(value) * (last - first), 0)
        case "restart":
            carry_on(during, first, 0, -first_yaw)
        case "jump":
            places[during] += float(value)
        case "unit" if value == "deg":
            yaws[during] = wrap_angle(np.degrees(yaws[during]))
        case "unit":
            places[during] *= PER_METRE[value]


def _places(poses: Poses) -> Places:
    return np.asarray(poses.xy[:, 0] + 1j * poses.xy[:, 1], dtype=np.complex128)
