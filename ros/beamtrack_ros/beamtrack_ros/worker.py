"""A thread that talks to a server, so that the executor never waits for the network."""

import threading
from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

from .api.errors import BeamtrackError

RETRY_SECONDS = 0.5


class Report(NamedTuple):
    """How a worker is doing. The levels are those of diagnostic_msgs."""

    level: Literal["OK", "WARN", "ERROR"]
    message: str
    values: tuple[tuple[str, object], ...] = ()


class Worker(ABC):
    def __init__(self, name: str) -> None:
        self.name = name
        self.report = Report("WARN", "starting")
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self._run, name=name, daemon=True)

    @abstractmethod
    def step(self) -> Report:
        """Wait until there is work, and do it."""

    def finish(self) -> None:  # noqa: B027
        """The thread's last work."""

    def _run(self) -> None:
        while not self.stopping.is_set():
            try:
                self.report = self.step()
            except Exception as error:  # the next step may be fine, and the robot waits for it
                known = isinstance(error, BeamtrackError)
                self.report = Report("ERROR", str(error) if known else f"a fault: {error!r}")
                self.stopping.wait(RETRY_SECONDS)
        self.finish()
