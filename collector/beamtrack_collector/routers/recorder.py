"""Accounts for every frame that is read, and stores sweeps, counts and cursors together."""

from collections import Counter, deque
from dataclasses import replace

from beamtrack_collector.records import Event
from beamtrack_collector.routers import ring
from beamtrack_collector.routers.clock import Clock
from beamtrack_collector.routers.names import Names
from beamtrack_collector.routers.site import Router, Site
from beamtrack_collector.routers.store import Store

MAX_UNLISTED = 256
WAIT_SECONDS = 10.0
"""How long sweeps from an unknown address wait for a router to tell that the address is its own."""
MAX_WAITING_SWEEPS = 10_000
LOCKED_SECONDS = 2.0
"""A shorter lock, as `align` takes, is not worth an event."""
LOCKED = "another program holds the recording's write lock; sweeps wait in memory until it lets go"


class Recorder:
    """Commits sweeps, counts and cursors in one transaction.

    So a run that continues after a kill neither repeats a sweep nor skips one uncounted.
    """

    def __init__(self, store: Store, site: Site) -> None:
        self.store, self._names = store, Names(site)
        stored = store.metadata
        self.cursors = {name: ring.Cursor(*row) for name, row in stored.get("cursors", {}).items()}
        end = max((cursor.requested for cursor in self.cursors.values()), default=0.0)
        self.clock = Clock.continuing(end, stored.get("clock_ahead", 0.0))
        self._frames = {name: Counter(row) for name, row in stored.get("frames", {}).items()}
        self._unlisted: Counter[str] = Counter(stored.get("unlisted", {}))
        """Sweeps by address, of the stations that the site file leaves out."""
        self._first_heard = dict.fromkeys(self._unlisted, 0.0)
        self._announced = set(self._unlisted)
        self._waiting: deque[tuple[str, ring.Sweep]] = deque(maxlen=MAX_WAITING_SWEEPS)
        self._sweeps: list[ring.NamedSweep] = []
        self._events: list[Event] = []
        self._committed, self._locked = self.clock(), False

    def add_event(self, event: Event) -> None:
        self._events.append(event)

    def add_step(self, router: str, step: ring.Step) -> tuple[list[ring.NamedSweep], list[Event]]:
        """Account for each frame of a step. Returns its sweeps to record, and its events."""
        self.cursors[router] = step.cursor
        if not (step.sweeps or step.events or step.unusable):
            return [], []
        frames = self._frames.setdefault(router, Counter())
        frames["unusable"] += step.unusable
        frames["lost"] += sum(event.detail.get("frames", 0) for event in step.events)
        named, events = [], [replace(event, router=router) for event in step.events]
        for sweep in step.sweeps:
            link = self._names.link(router, sweep.source)
            frames["recorded" if link else "unlisted"] += len(sweep.snr)
            if link:
                named.append((sweep, link))
            elif not self._names.knows(sweep.source):
                events += self._add_unlisted(router, sweep)
        self._sweeps += named
        self._events += events
        return named, events

    def learn_address(self, router: Router, address: str) -> list[tuple[str, ring.NamedSweep]]:
        """Returns the sweeps that waited for this address, each with the router that read it."""
        self._names.learn(router, address)
        now, named = self.clock(), []
        for reader, sweep in self._waiting:
            link = self._names.link(reader, sweep.source)
            if link and sweep.source == address and now - sweep.arrival < WAIT_SECONDS:
                self._frames[reader].update(recorded=len(sweep.snr), unlisted=-len(sweep.snr))
                self._unlisted -= Counter([address])
                named.append((reader, (sweep._replace(arrival=now), link)))
        others = [waiting for waiting in self._waiting if waiting[1].source != address]
        self._waiting = deque(others, MAX_WAITING_SWEEPS)
        self._sweeps += [sweep for _, sweep in named]
        return named

    def commit(self) -> Event | None:
        """Returns an event, not yet added, when a lasting lock on the file begins or ends."""
        metadata = {
            "cursors": self.cursors,
            "frames": self._frames,
            "unlisted": self._unlisted,
            "clock_ahead": self.clock.ahead,
        }
        self.store.add(ring.as_columns(self._sweeps), self._events, metadata)
        self._sweeps, self._events = [], []
        now, was_locked = self.clock(), self._locked
        if self.store.commit():
            self._committed = now
        self._locked = now - self._committed > LOCKED_SECONDS
        if self._locked == was_locked:
            return None
        return (
            Event(now, "locked", detail={"cause": LOCKED})
            if self._locked
            else Event(now, "unlocked")
        )

    def _add_unlisted(self, router: str, sweep: ring.Sweep) -> list[Event]:
        source = sweep.source
        if not self._names.complete:
            self._waiting.append((router, sweep))
        if source not in self._first_heard and len(self._first_heard) >= MAX_UNLISTED:
            return []
        self._unlisted[source] += 1
        waited = sweep.arrival - self._first_heard.setdefault(source, sweep.arrival)
        if source in self._announced or not (self._names.complete or waited > WAIT_SECONDS):
            return []
        self._announced.add(source)
        fix = "add it to [stations]" if self._names.complete else "`beamtrack doctor` says why"
        cause = f"{source} is heard but not recorded; {fix}"
        return [Event(sweep.arrival, "unlisted", router, {"cause": cause})]
