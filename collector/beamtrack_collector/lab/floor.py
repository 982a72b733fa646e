"""A room's floor: where a robot or a person can go, by which way, and what a scanner sees."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from beamtrack_collector.lab.boxes import Box, Boxes
from beamtrack_collector.records import Flags, Floats, Integers, Poses

LOOP = np.array([[0.22, 0.25], [0.78, 0.25], [0.78, 0.75], [0.22, 0.75]])
"""The corners of the laps, anticlockwise, as shares of the room's size. Furniture keeps off it."""
WALL_CLEARANCE = 0.8
"""Of a goal."""
CLEARANCE = 0.3
"""Metres from the robot's axis to anything that it passes."""
WAYPOINT_CLEARANCE = 0.35
SCANNER_LEVEL = 0.18


class Floor:
    """The map's origin is a corner of the room. Places are rows of x and y."""

    def __init__(self, size: Floats, furniture: Sequence[Box] = ()) -> None:
        self.size, self.furniture = size, furniture
        self.loop: Floats = size * LOOP
        self.boxes = Boxes.of(furniture)
        self._keep_out = self.boxes.columns(CLEARANCE)

    def random_goals(self, rng: np.random.Generator, count: int) -> Floats:
        """Up to `count` places that can be reached."""
        goals = rng.uniform(WALL_CLEARANCE, self.size - WALL_CLEARANCE, (count, 2))
        if not self.furniture:
            return goals
        waypoints, _, _ = self._network
        return goals[np.isfinite(self._straight(goals, waypoints)).any(axis=1)]

    def way(self, start: Floats, goals: Floats) -> Floats:
        """The ends of the straight legs that lead to each goal in turn by the shortest way."""
        stops = np.vstack([start, goals])
        direct = self._clear(stops[:-1], stops[1:])
        if direct.all():
            return goals
        waypoints, between, previous = self._network
        reach = self._straight(stops, waypoints)
        ends = []
        for number, goal in enumerate(goals):
            if not direct[number]:
                lengths = reach[number, :, None] + between + reach[number + 1]
                waypoint, last = divmod(int(lengths.argmin()), len(waypoints))
                # The ways are the same in both directions, so follow the one from `last` back.
                while waypoint >= 0:
                    ends.append(waypoints[waypoint])
                    waypoint = previous[last, waypoint]
            ends.append(goal)
        return np.array(ends)

    def wall_distance(self, xy: Floats) -> Floats:
        """Negative outside the room."""
        return np.asarray(np.minimum(xy, self.size - xy).min(axis=-1))

    def ranges(self, poses: Poses, angles: Floats) -> Floats:
        """(n, angles) distances to the walls and the furniture, as a laser scanner finds them."""
        heading = poses.yaw[:, None] + angles
        ray = np.stack([np.cos(heading), np.sin(heading)], axis=-1)
        ahead = np.where(ray > 0, self.size - poses.xy[:, None], poses.xy[:, None])
        ranges: Floats = (ahead / np.maximum(np.abs(ray), 1e-9)).min(axis=-1)
        for number, xy in enumerate(poses.xy if self.furniture else []):
            walls = xy + ray[number] * ranges[number, :, None]
            enter, leave = self.boxes.crossings(
                at_height(xy[None], SCANNER_LEVEL), at_height(walls, SCANNER_LEVEL)
            )
            ranges[number] *= enter.min(axis=0, initial=1, where=enter < leave)
        return ranges

    @cached_property
    def _network(self) -> tuple[Floats, Floats, Integers]:
        """Waypoints, the lengths of the shortest ways between them, and the last but one on each.

        A shortest way bends only at the furniture's corners. Those cut off from the loop are left.
        """
        from scipy.sparse.csgraph import shortest_path  # slow to import, and idle in an empty room

        corners = [box.footprint(2, WAYPOINT_CLEARANCE)[:2].T for box in self.furniture]
        places = np.vstack([self.loop, *corners])
        places = places[self.wall_distance(places) > CLEARANCE]
        from_loop = shortest_path(self._straight(places, places), indices=0)
        places = places[np.isfinite(from_loop)]
        return places, *shortest_path(self._straight(places, places), return_predecessors=True)

    def _straight(self, starts: Floats, ends: Floats) -> Floats:
        """(starts, ends) distances; infinite where furniture is in the way."""
        clear = np.array([self._clear(starts, end[None]) for end in ends]).T
        return np.where(clear, np.linalg.norm(starts[:, None] - ends, axis=2), np.inf)

    def _clear(self, starts: Floats, ends: Floats) -> Flags:
        enter, leave = self._keep_out.crossings(at_height(starts, 0), at_height(ends, 0))
        return np.asarray((leave <= enter).all(axis=0))


def at_height(xy: Floats, height: float) -> Floats:
    """(3, n) points above (n, 2) places."""
    return np.vstack([xy.T, np.full(len(xy), height)])
