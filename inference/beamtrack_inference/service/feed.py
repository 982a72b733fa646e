"""The thread that reads the stream and runs the model, so that a request is only a look-up."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from math import inf

from beamtrack_api.answers import Origin
from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Floats
from beamtrack_collector.stream.messages import (
    HealthMessage,
    MalformedMessageError,
    Message,
    PosesMessage,
    Timed,
    WindowMessage,
)
from beamtrack_collector.stream.subscriber import Subscriber
from beamtrack_inference.core.model import Model
from beamtrack_inference.running.locator import MAX_STATIONS, Locator
from beamtrack_inference.scoring.faults import NO_REFEREE
from beamtrack_inference.service.clock import StreamClock, Verdict
from beamtrack_inference.service.routers import Router, Routers

log = logging.getLogger("beamtrack")

IDLE_SECONDS = 0.1
STUCK_SECONDS = 10.0
NOTICE_SECONDS = 60.0
"""A notice is shown this long, and logged no more often."""
MAX_RUNS = 16
"""How many publishers' runs are remembered for one station."""
ONLY_SIMULATED = (
    "learnt from simulated data, so its positions would mean nothing in a real room. Train on a "
    "real recording, or pass --allow-simulated"
)


class Feed:
    """Turns stream messages into positions. An `origin` of None takes the first window's."""

    def __init__(
        self,
        model: Model,
        subscriber: Subscriber,
        origin: Origin | None = None,
        clock: StreamClock | None = None,
        *,
        allow_simulated: bool = False,
    ) -> None:
        self.subscriber, self.origin, self.clock = subscriber, origin, clock or StreamClock()
        self._allow_simulated = allow_simulated
        self._require_suited(model)
        self.locator = Locator(model, origin or "live", self.clock.now)
        self.ignored: Counter[str] = Counter(
            other_origin=0, other_map=0, simulated_model=0, out_of_step=0, malformed=0
        )
        self.on_update: Callable[[list[str], float], None] = lambda *_: None
        """Is told which stations moved, and how many seconds the model took."""
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="feed", daemon=True)
        self._stepped = self._expired = time.monotonic()
        self._routers = Routers(self.locator)
        self._notices: dict[str, tuple[float, str]] = {}

    def start(self) -> None:
        self._log_model()
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    @property
    def running(self) -> bool:
        return self._thread.is_alive() and time.monotonic() - self._stepped < STUCK_SECONDS

    def routers(self) -> list[Router]:
        return self._routers.listed(self.subscriber.runs)

    def notices(self) -> list[str]:
        """What is wrong, or went wrong lately, for the operator."""
        oldest = time.monotonic() - NOTICE_SECONDS
        lately = [text for at, text in list(self._notices.values()) if at > oldest]
        return [*self._model_notices(), *lately, *self._routers.notices()]

    def notice(self, topic: str, text: str) -> None:
        if time.monotonic() - self._notices.get(topic, (-inf, ""))[0] > NOTICE_SECONDS:
            self._notices[topic] = (time.monotonic(), text)
            log.warning("%s", text)

    def reset(self, station: str, pose: Floats | None, covariance: Floats) -> None:
        with self._lock:
            self.locator.reset(station, pose, covariance)

    def swap(self, model: Model) -> None:
        with self._lock:
            self._require_suited(model)
            self.locator.swap(model)
        log.info("Now serving %s", model.id)
        self._log_model()

    def step(self, seconds: float = IDLE_SECONDS) -> None:
        """Take in all that is queued, then run the model once for it."""
        for message in self.subscriber.drain(seconds):
            with self._lock:
                self.take(message)
        with self._lock:
            began = time.monotonic()
            # Live, only the present matters. A replay must give what `predict` gives.
            moved = self.locator.update(every_arrival=self.origin == "replay")
            self._stepped = time.monotonic()
            if self._stepped - self._expired > 1:
                self._expired = self._stepped
                self.locator.expire()
                self._routers.log_changes()
        if moved:
            self.on_update(moved, self._stepped - began)

    def take(self, message: Message) -> None:
        try:
            if self.origin not in (None, message.origin):
                self._ignore(
                    "other_origin",
                    f"Ignoring a {message.origin} stream: this service serves {self.origin} "
                    "positions. Start another service for it",
                )
            elif not self._suits(model := self.locator.model, message.origin):
                cause = f"Ignoring a live stream: {model.id} {ONLY_SIMULATED}"
                self._ignore("simulated_model", cause)
            elif isinstance(message, HealthMessage):
                self._routers.take_report(message)
            elif isinstance(message, WindowMessage):
                self._take_window(message)
            elif isinstance(message, PosesMessage):
                self._take_poses(message)
            else:
                self._in_step(message)
        except MalformedMessageError as error:
            self._ignore("malformed", f"Ignoring a malformed stream message: {error}")

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                self.step()
            except Exception as error:  # the next window may be fine, and robots wait for it
                self.notice("fault", f"A window was dropped by a fault in beamtrack: {error!r}")

    def _suits(self, model: Model, origin: Origin | None) -> bool:
        return origin != "live" or not model.card.simulated or self._allow_simulated

    def _require_suited(self, model: Model) -> None:
        if not self._suits(model, self.origin):
            raise BeamtrackError(f"a live stream cannot use {model.id}: it {ONLY_SIMULATED}")

    def _model_notices(self) -> list[str]:
        model = self.locator.model
        return [] if model.referee else [f"The model {model.id} {NO_REFEREE}"]

    def _log_model(self) -> None:
        for text in self._model_notices():
            log.warning("%s", text)

    def _ignore(self, reason: str, text: str) -> None:
        self.ignored[reason] += 1
        self.notice(reason, text)

    def _in_step(self, message: Timed) -> bool:
        verdict = self.clock.follow(message)
        if verdict is Verdict.NEW_TIME:
            self.locator.forget_all()
        elif verdict is Verdict.OUT_OF_STEP:
            self._ignore(
                "out_of_step",
                f"Ignoring messages dated {message.now - self.clock.now():+.1f} s from now: they "
                "were held up, or two publishers' clocks disagree",
            )
        return verdict is not Verdict.OUT_OF_STEP

    def _take_window(self, window: WindowMessage) -> None:
        ours = self.locator.model.card.map
        if ours and window.map and window.map != ours:
            cause = f"Ignoring sweeps from the map {window.map!r}: the model knows {ours!r}"
            self._ignore("other_map", cause)
            return
        known = self.locator.histories.get(window.station)
        follows = known is not None and known.cursors.get(window.run) == window.previous
        sweeps = window.sweeps(only_fresh=follows)
        if self.origin is None:
            self.origin = self.locator.origin = window.origin
            log.info("Serving %s positions", window.origin)
        if not self._in_step(window):
            return
        history = self.locator.admit(window.station)
        if history is None:
            self.notice("full", f"Ignoring stations beyond the first {MAX_STATIONS}")
            return
        if len(history.cursors) > MAX_RUNS:
            history.cursors.clear()
        history.cursors[window.run] = window.number
        self._routers.take_sweeps(window.station, sweeps.router)
        if not self.locator.merge(history, sweeps):
            routers = ", ".join(self.locator.model.inputs.routers)
            self.notice(
                "unusable",
                f"Ignoring sweeps of {window.station!r} at {sweeps.router[-1]!r}: the model knows "
                f"other routers, directions, senders or sectors (routers: {routers})",
            )

    def _take_poses(self, message: PosesMessage) -> None:
        poses = message.poses()
        if self._in_step(message):
            add = (
                self.locator.add_reference if message.kind == "poses" else self.locator.add_odometry
            )
            add(message.station, poses)
