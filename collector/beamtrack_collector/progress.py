"""How long work reports on itself."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Takes the share of the work that is done, and a few words on it."""


def stage(progress: Progress, start: float, end: float) -> Progress:
    """For a part of the work, which fills the bar from `start` to `end`."""
    return lambda share, note: progress(start + share * (end - start), note)
