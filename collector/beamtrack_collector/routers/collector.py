"""Poll all routers of a site, record their sweeps and publish them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from math import inf
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event as Flag

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.live_labels.inbox import Inbox
from beamtrack_collector.records import Event
from beamtrack_collector.routers import ring
from beamtrack_collector.routers.health import Health, Status
from beamtrack_collector.routers.login import LoginError, credentials
from beamtrack_collector.routers.poller import Identity, Poller, PollResult, Report
from beamtrack_collector.routers.recorder import Recorder
from beamtrack_collector.routers.site import Site
from beamtrack_collector.routers.store import open_store, sole_writer
from beamtrack_collector.stream import DEFAULT_ADDRESS, Publisher

COMMIT_SECONDS = 0.25
"""A kill loses at most this much, and nothing that the rings still hold at the next start."""
STOP_SECONDS = 1.0

Watcher = Callable[[Event | Status], None]


def collect(
    site: Site,
    output: Path,
    *,
    stream: str = DEFAULT_ADDRESS,
    keys: Path | None = None,
    seconds: float = inf,
    overwrite: bool = False,
    stop: Flag | None = None,
    watcher: Watcher = lambda _: None,
    labels: Inbox | None = None,
) -> Status:
    """Record for `seconds` or until `stop` is set. An earlier run at `output` is continued.

    `watcher` gets each event and, a few times a second, the status. It must not block.
    The poses that robots leave in `labels` are stored with the sweeps.
    """
    if not seconds > 0:
        raise BeamtrackError(f"--seconds must be above 0, not {seconds:g}")
    for router in site.routers:
        try:
            credentials(router)
        except LoginError as error:
            raise BeamtrackError(f"{router.name}: {error}") from error
    with (
        sole_writer(output),
        Publisher(stream, site.origin, keys) as publisher,
        open_store(output, site, overwrite=overwrite) as store,
    ):
        publisher.map = site.map
        run = _Run(site, Recorder(store, site), publisher, watcher, labels)
        status = run.until(seconds, stop or Flag())
    if not status.sweeps:
        causes = [f"{name}: {cause}" for name, cause in status.alarms.items()]
        advice = causes[0] if causes else "`beamtrack doctor` finds the cause"
        raise BeamtrackError(f"{output}: no sweep was recorded; {advice}")
    return status


class _Run:
    """Everything but the polling happens in the caller's thread."""

    def __init__(
        self,
        site: Site,
        recorder: Recorder,
        publisher: Publisher,
        watcher: Watcher,
        labels: Inbox | None,
    ) -> None:
        self._recorder, self._publisher = recorder, publisher
        self._clock, self._watcher = recorder.clock, watcher
        self._started = self._clock()
        self._health = Health(site, self._started)
        self._labels = labels
        if labels:
            labels.begin(self._clock, continued=bool(recorder.cursors))
        self._reports: SimpleQueue[Report] = SimpleQueue()
        self._pollers = [
            Poller(site, router, recorder.cursors.get(router.name), self._clock, self._reports.put)
            for router in site.routers
        ]

    def until(self, seconds: float, stop: Flag) -> Status:
        detail = {"stream": self._publisher.address, "continued": bool(self._recorder.cursors)}
        self._record_event(Event(self._started, "start", detail=detail))
        end = self._started + seconds
        try:
            for poller in self._pollers:
                poller.start()
            while not stop.is_set() and self._clock() < end and not self._all_refused():
                due = min(self._clock() + COMMIT_SECONDS, end)
                while (left := due - self._clock()) > 0:
                    self._handle_reports(left)
                self._commit()
                self._recorder.store.require_space()
        finally:
            for poller in self._pollers:
                poller.stop()
            # A poller that is still logging in has read nothing, and need not be waited for.
            deadline = self._clock() + STOP_SECONDS
            for poller in self._pollers:
                poller.join(max(deadline - self._clock(), 0))
        return self._finish()

    def _all_refused(self) -> bool:
        refused = all(state == "refused" for state, _ in self._health.states.values())
        return refused and not self._health.sweeps

    def _handle_reports(self, seconds: float) -> None:
        """Handle the reports that are waiting, or the first within `seconds`."""
        reports = []
        with suppress(Empty):
            reports.append(self._reports.get(timeout=seconds))
        reports += [self._reports.get() for _ in range(self._reports.qsize())]
        fresh: list[ring.NamedSweep] = []
        for report in reports:
            if isinstance(report, Exception):
                raise report
            if isinstance(report, Event):
                self._record_event(report)
            elif isinstance(report, Identity):
                for reader, sweep in self._recorder.learn_address(*report):
                    self._health.add_sweeps(reader, [sweep])
                    fresh.append(sweep)
            else:
                fresh += self._record_step(report)
        if fresh:
            self._publisher.publish(ring.as_columns(fresh))

    def _record_step(self, result: PollResult) -> list[ring.NamedSweep]:
        router, step = result
        if router not in self._recorder.cursors and router in self._health.had_fault:
            self._mark_gap(router, self._started, step.cursor.requested, "the first read")
        named, events = self._recorder.add_step(router, step)
        self._health.add_sweeps(router, named)
        for event in events:
            self._show(event)
        return named

    def _finish(self) -> Status:
        now = self._clock()
        self._handle_reports(0)
        for router, (state, _) in self._health.states.items():
            if cursor := self._recorder.cursors.get(router):
                self._reports.put(PollResult(router, ring.finish(cursor, now)))
            if state != "ok":
                self._mark_gap(
                    router, cursor.requested if cursor else self._started, now, "the end"
                )
        self._handle_reports(0)
        self._record_event(Event(now, "stop"))
        if self._labels:
            self._labels.wait_for_last_batches()
        return self._commit()

    def _mark_gap(self, router: str, since: float, until: float, what: str) -> None:
        detail = {"since": since, "cause": f"the router was out of reach until {what}"}
        self._record_event(Event(until, "gap", router, detail))

    def _commit(self) -> Status:
        if correction := self._clock.correction():
            self._record_event(correction)
        status, events = self._health.status(self._clock())
        for event in events:
            self._record_event(event)
        if self._labels:
            status = self._take_labels(self._labels, status)
        if lock := self._recorder.commit():
            self._record_event(lock)
        self._publisher.publish_health(status.routers)
        self._watcher(status)
        return status

    def _take_labels(self, labels: Inbox, status: Status) -> Status:
        """Returns the status with the labels' alarms."""
        labels.stations = [station.name for station in status.stations]
        stretches, events = labels.take()
        store = self._recorder.store
        store.add_labels(stretches)
        for event in events:
            self._record_event(event)
        return replace(status, alarms=status.alarms | labels.alarms(store.unstored))

    def _record_event(self, event: Event) -> None:
        self._recorder.add_event(event)
        self._show(event)

    def _show(self, event: Event) -> None:
        self._health.add_event(event)
        self._watcher(event)
