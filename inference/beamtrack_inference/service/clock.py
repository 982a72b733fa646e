"""The service's "now": the publishers' clock, which in a replay is the recording's time."""

import time
from collections import deque
from collections.abc import Callable
from enum import Enum
from math import inf

from beamtrack_collector.stream.messages import Timed

MAX_SKEW = 2.0
"""A live message further than this from the clock is stale, or from a clock that is wrong."""
QUIET_SECONDS = 2.0
"""After this long without a message in step, a publisher with another time takes over."""
SLOW_RATE = 2e-4
"""The clock runs slow by this share and messages set it forward, so it follows a publisher
whose own clock runs a little slow or fast."""
REPLAY_TICK_SECONDS = 0.15
"""A replay sends its time at least this often. After that it has stalled or been killed."""


class Verdict(Enum):
    IN_STEP = "in_step"
    NEW_TIME = "new_time"
    """The clock has jumped, so every earlier sweep and position must be forgotten."""
    OUT_OF_STEP = "out_of_step"


class StreamClock:
    """Set by one thread, read by any. Before the first message it is the wall clock."""

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._monotonic = monotonic
        self._reference = (time.time(), monotonic(), 1.0)
        """The stream's time, the monotonic time at which it held, and the replay's speed."""
        self._heard = -inf
        self._runs: deque[str] = deque(maxlen=64)

    def now(self) -> float:
        then, at, speed = self._reference
        elapsed = self._monotonic() - at
        return then + elapsed * (1 - SLOW_RATE) + min(elapsed, REPLAY_TICK_SECONDS) * (speed - 1)

    def follow(self, message: Timed) -> Verdict:
        at, skew = self._monotonic(), message.now - self.now()
        quiet, known = at - self._heard > QUIET_SECONDS, message.run in self._runs
        if message.origin == "replay":
            in_step, takes_over = known and message.run == self._runs[-1], quiet or not known
        else:
            in_step = abs(skew) <= MAX_SKEW and bool(self._runs)
            # Delay never turns the clock back: that would pass old positions off as new.
            takes_over = quiet and (skew > 0 or not known)
        if not (in_step or takes_over):
            return Verdict.OUT_OF_STEP
        if not (in_step and known):
            self._runs.append(message.run)
        if skew > 0 or not in_step or message.origin == "replay":
            self._reference = (message.now, at, message.speed)
        self._heard = at
        return Verdict.IN_STEP if in_step else Verdict.NEW_TIME
