"""The JSON file beside an export's sweeps, with what its tables cannot hold."""

import hashlib
from codecs import BOM_UTF8
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, StrictFloat, StrictInt, ValidationError, field_validator

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Event, PoseKind


class _Alignment(BaseModel):
    station: str
    kind: PoseKind
    span: tuple[StrictFloat, StrictFloat]
    offset: StrictFloat = 0.0


class _KnownMetadata(BaseModel):
    """The keys that other commands rely on."""

    map: str | None = None
    origin: str | None = None
    alignments: list[_Alignment] = []
    unlisted: dict[str, StrictInt] = {}


class Sidecar(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    version: Literal[1] = 1
    sha256: dict[str, str]
    """By the name of each table."""
    metadata: dict[str, Any]
    events: list[Event]

    @field_validator("events")
    @classmethod
    def _counted(cls, events: list[Event]) -> list[Event]:
        if any(e.kind == "loss" and not isinstance(e.detail.get("frames"), int) for e in events):
            raise ValueError("a loss lacks its number of frames")
        return events

    @classmethod
    def of(cls, tables: Iterable[Path], metadata: dict[str, Any], events: list[Event]) -> Self:
        digests = {table.name: _digest(table) for table in tables}
        return cls(sha256=digests, metadata=metadata, events=events)

    @classmethod
    def beside(cls, sweeps: Path) -> Self | None:
        if not (path := sidecar_path(sweeps)).is_file():
            return None
        try:
            sidecar = cls.model_validate_json(path.read_bytes().removeprefix(BOM_UTF8))
            _KnownMetadata.model_validate(sidecar.metadata)
        except ValidationError as error:
            first = error.errors()[0]
            cause = " ".join(f"{'.'.join(map(str, first['loc']))} {first['msg']}".split())
            raise BeamtrackError(
                f"{path}: is not as `export` wrote it ({cause}); copy it again, "
                "or remove it to import the tables without their events"
            ) from error
        return sidecar

    def vouches_for(self, table: Path) -> bool:
        """Whether a table is one of the export's, unchanged."""
        return table.name in self.sha256 and _digest(table) == self.sha256[table.name]


def sidecar_path(sweeps: Path) -> Path:
    return sweeps.with_name(f"{sweeps.name}.json")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
