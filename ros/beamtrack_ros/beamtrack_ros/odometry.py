"""The last seconds of odometry, dated on this machine's monotonic clock whatever its stamps say."""

import threading
import time
from bisect import bisect_left, bisect_right
from collections import deque
from operator import attrgetter
from typing import NamedTuple

from .geometry import Pose, wrapped

NANOSECONDS = 10**9
HELD_SECONDS = 20.0
"""The service takes odometry that is up to 30 s old."""
MAX_GAP = 0.5
"""Seconds. As in the service, odometry is followed across such a gap, and so far past its end."""
MAX_SPEED, MAX_SPIN = 5.0, 4.0
"""A step that is faster, in m/s or rad/s, is a jump."""
USUAL_DELAYS = (-0.005, 0.1)
"""Seconds from a stamp to its message's arrival, where both are on one clock."""
DELAY_WINDOW, SIMULATED_DELAY_WINDOW = 10.0, 0.3
"""Seconds in which the quickest message is sought. A simulator's clock changes pace at will."""


class Sample(NamedTuple):
    time: float
    stamp: int
    """The message's own, in nanoseconds."""
    pose: Pose


_TIME, _STAMP = attrgetter("time"), attrgetter("stamp")


class Odometry:
    """One thread adds, and any may read. With `keep_stamps`, times are the stamps themselves."""

    def __init__(self, *, simulated_time: bool = False, keep_stamps: bool = False) -> None:
        self._simulated_time, self._keep_stamps = simulated_time, keep_stamps
        self._samples: list[Sample] = []
        self._delays: deque[tuple[float, float]] = deque()
        """Each message's arrival, and that minus its stamp. The quickest stands first."""
        self._offset = self._heard = 0.0
        self._lock = threading.Lock()

    def add(self, stamp: int, pose: Pose) -> Sample | None:
        """None for a sample that repeats a time."""
        with self._lock:
            if self._samples and stamp < self._samples[-1].stamp:  # its clock was set back
                self._samples.clear()
                self._delays.clear()
            if self._samples and stamp == self._samples[-1].stamp:
                return None
            self._heard = time.monotonic()
            if not self._keep_stamps:
                self._measure_offset(stamp / NANOSECONDS)
            sample = Sample(self.time_of(stamp), stamp, pose)
            if self._samples and sample.time <= self._samples[-1].time:
                return None
            del self._samples[: bisect_left(self._samples, sample.time - HELD_SECONDS, key=_TIME)]
            self._samples.append(sample)
            return sample

    def time_of(self, stamp: int) -> float:
        return stamp / NANOSECONDS + self._offset

    def to_wall_clock(self) -> float:
        """What to add to a sample's time to get one that the client takes."""
        return 0.0 if self._keep_stamps else time.time() - time.monotonic()

    def newest(self) -> Sample | None:
        """None if the odometry has stopped."""
        with self._lock:
            fresh = self._samples and time.monotonic() - self._heard < MAX_GAP
            return self._samples[-1] if fresh else None

    def after(self, since: float) -> list[Sample]:
        with self._lock:
            return self._samples[bisect_right(self._samples, since, key=_TIME) :]

    def at(self, when: float) -> Pose | None:
        """Past the newest sample the last step is carried on, as the service carries it."""
        with self._lock:
            if len(self._samples) < 2:
                return None
            after = min(max(bisect_left(self._samples, when, key=_TIME), 1), len(self._samples) - 1)
            early, late = self._samples[after - 1 : after + 1]
        seconds = late.time - early.time
        if seconds > MAX_GAP or not early.time <= when <= late.time + MAX_GAP:
            return None
        distance, turn = late.pose.place - early.pose.place, wrapped(late.pose.yaw - early.pose.yaw)
        if abs(distance) > MAX_SPEED * seconds or abs(turn) > MAX_SPIN * seconds:
            return late.pose
        return early.pose.toward(late.pose, (when - early.time) / seconds)

    def at_stamp(self, stamp: int) -> Pose | None:
        """The first pose from that stamp on, or the newest if the stamp lies outside those held."""
        with self._lock:
            place = bisect_left(self._samples, stamp, key=_STAMP)
            inside = 0 < place < len(self._samples)
            return self._samples[place if inside else -1].pose if self._samples else None

    def _measure_offset(self, stamp: float) -> None:
        """Stamps may come from a simulator or from a base with a clock of its own.

        Then the quickest recent message is taken to have come at once.
        """
        now, delays = self._heard, self._delays
        window = SIMULATED_DELAY_WINDOW if self._simulated_time else DELAY_WINDOW
        while delays and delays[-1][1] >= now - stamp:
            delays.pop()
        delays.append((now, now - stamp))
        while delays[0][0] < now - window:
            delays.popleft()
        by_arrival, by_clock = delays[0][1], -self.to_wall_clock()
        one_clock = USUAL_DELAYS[0] <= by_arrival - by_clock <= USUAL_DELAYS[1]
        self._offset = by_clock if one_clock else by_arrival
