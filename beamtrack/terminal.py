"""Progress bars, notes and tables."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

LOG_SECONDS = 15.0


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """A bar on a terminal; elsewhere, a line now and then. Both go to standard error."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    logged = time.monotonic()
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(title, total=1.0, note="")

        def report(share: float, note: str) -> None:
            nonlocal logged
            # A bar that reaches its total stops its clock, although scoring follows training.
            bar.update(task, completed=min(share, 0.999), note=note)
            if not console.is_terminal and time.monotonic() - logged > LOG_SECONDS:
                print(f"{title}: {share:.0%} {note}", file=sys.stderr)
                logged = time.monotonic()

        yield report


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns that are never cut to fit the terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
