"""What `cut` and `merge` share."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording import Recording, RecordingWriter

COLLECTOR_KEYS = ("frames", "unlisted", "cursors", "clock_ahead")
"""Metadata that describes a collector's whole file, and would be wrong for any other."""


@contextmanager
def new_recording(
    output: Path, inputs: Sequence[Path], *, overwrite: bool
) -> Iterator[RecordingWriter]:
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise BeamtrackError(f"{output}: is being read; choose another name")
    with RecordingWriter.building(output, overwrite=overwrite) as new, new.transaction():
        yield new


def lasting_metadata(recording: Recording, stations: Collection[str]) -> dict[str, Any]:
    metadata = recording.metadata_of(stations)
    return {key: value for key, value in metadata.items() if key not in COLLECTOR_KEYS}


def describe(recording: Recording) -> str:
    first, last = recording.span or (0.0, 0.0)
    count = sum(link[-1] for link in recording.link_counts())
    return (
        f"Wrote {recording.path}: {count:,} sweeps over {last - first:.1f} s; "
        f"routers: {len(recording.routers)}, stations: {len(recording.stations)}"
    )
