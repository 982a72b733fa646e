"""Writes a recording into a folder, whole or not at all."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.export.columns import write_csv, write_parquet, write_tum
from beamtrack_collector.export.mcap import write_mcap
from beamtrack_collector.export.selection import Selection
from beamtrack_collector.files import require_replaceable
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording

Format = Literal["parquet", "csv", "tum", "mcap"]

FORMATS: dict[Format, tuple[Callable[[Selection, Path], None], tuple[str, ...]]] = {
    "parquet": (
        write_parquet,
        (
            "sweeps.parquet",
            "poses.parquet",
            "odometry.parquet",
            "sweeps.parquet.json",
            "datasheet-parquet.md",
        ),
    ),
    "csv": (
        write_csv,
        ("sweeps.csv", "poses.csv", "odometry.csv", "sweeps.csv.json", "datasheet-csv.md"),
    ),
    "tum": (write_tum, ("poses.tum", "odometry.tum", "poses-*.tum", "odometry-*.tum")),
    "mcap": (write_mcap, ("recording.mcap", "metadata.yaml")),
}
"""Each format's writer, and the files that it may make."""


def export(
    path: Path,
    folder: Path,
    form: Format = "parquet",
    *,
    station: str | None = None,
    overwrite: bool = False,
    progress: Progress = lambda share, note: None,
) -> list[Path]:
    """Return the files made. With `overwrite` they replace their namesakes, and nothing else."""
    write, patterns = FORMATS[form]
    if folder.exists() and not folder.is_dir():
        raise BeamtrackError(f"{folder}: is a file; name a folder")
    earlier = [file for pattern in patterns for file in folder.glob(pattern)]
    if earlier and not overwrite:
        raise BeamtrackError(
            f"{earlier[0]}: already exists; choose another folder or pass --overwrite"
        )
    for file in earlier:
        require_replaceable(file, "bag" if form == "mcap" else None)
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.is_dir())
    with (
        Recording(path) as recording,
        TemporaryDirectory(dir=nearest, prefix=".beamtrack-") as scratch,
    ):
        write(Selection(recording, station, progress), Path(scratch))
        if not (made := sorted(Path(scratch).iterdir())):
            raise BeamtrackError(f"{path}: holds no poses to export; run `beamtrack align` first")
        if stale := [file for file in earlier if Path(scratch, file.name) not in made]:
            raise BeamtrackError(
                f"{stale[0]}: this export has no such file, and would seem to include it; "
                "move it away, or choose another folder"
            )
        folder.mkdir(parents=True, exist_ok=True)
        return [file.replace(folder / file.name) for file in made]
