"""The robot's own odometry and map>odom to the collector, as labels for its sweeps."""

from contextlib import suppress
from functools import partial
from math import inf

from .api.errors import BeamtrackError
from .api.labels import DEFAULT_COLLECT_URL, Edge, LabelSender
from .odometry import Sample
from .robot import Robot
from .settings import Settings
from .worker import Report, Worker

SEND_SECONDS = 0.25
MIN_STEP = 0.03
"""Seconds between the samples that are sent. Labels are at 10 Hz."""


class Labeller(Worker):
    def __init__(self, settings: Settings, robot: Robot) -> None:
        super().__init__("labels")
        self._frame, self._robot = settings.global_frame_id, robot
        url = settings.collect_url or DEFAULT_COLLECT_URL
        token, origin = settings.token(), settings.origin
        self._sender = LabelSender(url, settings.station, token=token, origin=origin)
        self._last: dict[Edge, float] = {}
        robot.on_odometry.append(partial(self._take, "odometry"))
        robot.on_correction.append(partial(self._take, "corrections"))

    def step(self) -> Report:
        self.stopping.wait(SEND_SECONDS)
        silent = Report("WARN", f"no odometry comes on {self._robot.odom_topic}")
        if not self._last:
            return silent
        problem = self._send()
        if not self._robot.odometry.newest():
            return silent
        offset, error = self._sender.measured_offset()
        clock = (("clock offset", offset), ("clock error", error))
        return Report("WARN" if problem else "OK", problem or "labelling", clock)

    def finish(self) -> None:
        with suppress(BeamtrackError):
            if self._last:
                self._send()

    def _send(self) -> str | None:
        return self._sender.send(self._frame, self._robot.odom_frame)

    def _take(self, edge: Edge, sample: Sample) -> None:
        if abs(sample.time - self._last.get(edge, -inf)) >= MIN_STEP:
            self._last[edge] = sample.time
            self._sender.add(edge, sample.time, *sample.pose.numbers())
