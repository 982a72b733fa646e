"""The clock that dates sweeps, and what happens to it when the machine's clock is corrected."""

import time
from typing import Self

from beamtrack_collector.records import BREAK_SECONDS, Event

MIN_STEP = 0.05
"""Seconds. A smaller correction is within the error of a sweep's time."""


class Clock:
    """Unix seconds that never step: the wall clock is consulted once."""

    # Linux's monotonic clock stands still while a laptop sleeps.
    _SOURCE = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)

    def __init__(self, ahead: float = 0.0, *, changed: bool = False) -> None:
        self._offset = time.time() + ahead - time.clock_gettime(self._SOURCE)
        self.ahead = ahead
        """By how many seconds this clock leads the wall clock, as of the last `correction`."""
        self._unreported = changed or bool(ahead)

    def __call__(self) -> float:
        return self._offset + time.clock_gettime(self._SOURCE)

    @classmethod
    def continuing(cls, end: float, ahead: float) -> Self:
        """For a recording that ends at `end`, when its clock was `ahead`. Time never runs back."""
        now = time.time()
        if now >= end + (BREAK_SECONDS if ahead > 0 else 0):
            return cls(changed=bool(ahead))
        if now + ahead >= end:
            return cls(ahead)
        # The wall clock was set back between the runs. How long the pause was is unknown, so it
        # becomes a break, which nothing is dated or tracked across.
        return cls(end + BREAK_SECONDS + 1 - now)

    def correction(self) -> Event | None:
        """An event if the lead over the wall clock has changed."""
        before, wall, now = self(), time.time(), self()
        # A thread that was held up between these readings would see a step where there is none.
        if now - before > MIN_STEP / 10:
            return None
        if abs(now - wall - self.ahead) < MIN_STEP and not self._unreported:
            return None
        self.ahead, self._unreported = now - wall if abs(now - wall) >= MIN_STEP else 0.0, False
        cause = (
            "the machine's clock was corrected; sweeps are dated "
            f"{abs(self.ahead):.2f} s {'behind' if self.ahead < 0 else 'ahead of'} it, "
            "so that their times do not jump. A new recording follows it again"
            if self.ahead
            else "sweeps are dated by the machine's clock again"
        )
        return Event(now, "clock", detail={"ahead": self.ahead, "cause": cause})
