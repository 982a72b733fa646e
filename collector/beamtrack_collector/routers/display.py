"""What `collect` shows: a live table on a terminal, and log lines anywhere else."""

import threading
from collections import deque
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from beamtrack_collector.records import Event
from beamtrack_collector.routers.health import Status

REFRESH_SECONDS = 0.5
LOG_SECONDS = 10.0
MAX_WAITING_EVENTS = 1000


class Display:
    """A watcher that prints from its own thread, so a paused terminal never holds up the run."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._events: deque[Event] = deque(maxlen=MAX_WAITING_EVENTS)
        self._status: Status | None = None
        self._logged = 0.0
        self._alarms: set[str] = set()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="display", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()

    def __call__(self, update: Event | Status) -> None:
        if isinstance(update, Event):
            self._events.append(update)
        else:
            self._status = update

    def _run(self) -> None:
        console = self._console
        live = Live(console=console, auto_refresh=False) if console.is_interactive else None
        # A terminal that has gone away is no reason to stop recording.
        with suppress(OSError), live or nullcontext():
            last = False
            while not last:
                last = self._closing.wait(REFRESH_SECONDS)
                while self._events:
                    console.print(describe(self._events.popleft()), soft_wrap=True)
                if (status := self._status) and live:
                    live.update(_tables(status), refresh=True)
                    if status.alarms.keys() - self._alarms:
                        console.bell()
                    self._alarms = set(status.alarms)
                elif status and status.seconds >= self._logged + LOG_SECONDS:
                    self._logged = status.seconds
                    console.print(_log(status), soft_wrap=True)


def describe(event: Event) -> str:
    detail = event.detail
    if event.kind == "start":
        verb = "continuing the recording" if detail["continued"] else "recording"
        text = f"{verb}, and publishing on {detail['stream']}"
    elif event.kind == "loss":
        text = f"the ring overflowed, and {detail['frames']:,} frames are lost"
    elif event.kind == "gap":
        text = f"unknown loss over {event.time - detail['since']:.1f} s: {detail['cause']}"
    else:
        text = detail.get("cause", "")
    head = f"{datetime.fromtimestamp(event.time):%H:%M:%S} {event.router} {event.kind}"
    return " ".join(head.split()) + (f": {text}" if text else "")


def totals(status: Status) -> str:
    lost = sum(router.lost_frames for router in status.routers)
    return (
        f"{status.sweeps:,} sweeps in {timedelta(seconds=round(status.seconds))}; "
        f"{status.poorly_dated:,} too poorly dated to label; {lost:,} frames lost"
    )


def _figures(rate: float, age: float | None, sectors: float) -> list[str]:
    return [f"{rate:.1f}", "never" if age is None else f"{age:.1f} s ago", f"{sectors:.1f}"]


def _log(status: Status) -> str:
    lines = [
        "{} {}: {} sweeps/s, last {}, {} sectors, {:,} frames lost".format(
            r.router, r.state, *_figures(r.rate, r.age, r.sectors), r.lost_frames
        )
        for r in status.routers
    ]
    lines += [f"ALARM {name}: {cause}" for name, cause in status.alarms.items()]
    return "\n".join(f"{datetime.now():%H:%M:%S} {line}" for line in lines)


def _tables(status: Status) -> Group:
    numbers = ("Sweeps/s", "Last sweep", "Sectors heard", "Frames lost")
    table = Table("", "State", *(Column(name, justify="right") for name in numbers), box=None)
    for r in status.routers:
        cells = [r.router, r.state, *_figures(r.rate, r.age, r.sectors), f"{r.lost_frames:,}"]
        table.add_row(*map(Text, cells), style="red" if r.router in status.alarms else None)
    for name, rate, age, sectors in status.stations:
        style = "red" if f"station {name}" in status.alarms else "dim"
        table.add_row(Text(name), "station", *_figures(rate, age, sectors), style=style)
    alarms = [Text(f"ALARM {name}: {cause}", "bold red") for name, cause in status.alarms.items()]
    # Alarms first: a long table is cut off at the bottom of the terminal.
    return Group(*alarms, table)
