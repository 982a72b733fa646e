"""Runs tasks on the local cores or on Ray, and keeps what each wrote, so that a run can resume."""

import logging
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from joblib import Parallel, delayed, parallel_config

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.progress import Progress

Task = Callable[[Path], None]
"""Writes its results into the folder that it is given."""
Outcome = tuple[str, dict[str, bytes]]


class _Interrupted(BaseException):
    """A Ctrl-C that no training catches."""


@contextmanager
def _stopping_on_interrupt() -> Iterator[None]:
    """At a KeyboardInterrupt a training ends early and returns, and would be kept as finished."""

    def stop(*_: object) -> None:
        raise _Interrupted

    before = signal.signal(signal.SIGINT, stop)
    try:
        yield
    except _Interrupted:
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, before)


@dataclass(frozen=True)
class Runner:
    folder: Path
    """Gets one subfolder for each finished task, named by its key."""
    jobs: int | None = None
    ray: str | None = None
    progress: Progress = lambda *_: None

    @_stopping_on_interrupt()
    def run(self, tasks: Mapping[str, Task]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        waiting = {key: task for key, task in tasks.items() if not (self.folder / key).is_dir()}
        if not waiting:
            return
        before = len(tasks) - len(waiting)
        self.progress(before / len(tasks), f"{before} of {len(tasks)} runs")
        outcomes = _on_ray(waiting, self.ray) if self.ray else _on_cores(waiting, self.jobs)
        for done, (key, files) in enumerate(outcomes, before + 1):
            with TemporaryDirectory(dir=self.folder, prefix=".") as parent:
                whole = Path(parent, key)
                whole.mkdir()
                for name, content in files.items():
                    (whole / name).write_bytes(content)
                whole.rename(self.folder / key)
            self.progress(done / len(tasks), f"{done} of {len(tasks)} runs")


def _perform(key: str, task: Task) -> Outcome:
    """Files travel back as bytes, since the nodes of a cluster need not share a disk."""
    with TemporaryDirectory() as scratch:
        task(Path(scratch))
        return key, {path.name: path.read_bytes() for path in Path(scratch).iterdir()}


def _on_cores(tasks: Mapping[str, Task], jobs: int | None) -> Iterator[Outcome]:
    with parallel_config("loky", inner_max_num_threads=1):
        parallel = Parallel(
            n_jobs=jobs or -1, return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
    yield from parallel(delayed(_perform)(*item) for item in tasks.items())


def _on_ray(tasks: Mapping[str, Task], address: str) -> Iterator[Outcome]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # A cluster of this machine alone stays on loopback.
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray
    except ImportError as error:
        raise BeamtrackError("--ray needs the `ray` extra: pip install '.[ray]'") from error
    try:
        ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise BeamtrackError(f"no Ray cluster answers at {address}: {error}") from error
    try:
        perform = ray.remote(_perform)
        pending = [perform.remote(*item) for item in tasks.items()]
        while pending:
            (finished,), pending = ray.wait(pending)
            yield ray.get(finished)
    finally:
        ray.shutdown()
