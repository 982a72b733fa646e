"""Several models scored on one recording or on several."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording
from beamtrack_inference.core.model import Model, load_model
from beamtrack_inference.running.prediction import Run
from beamtrack_inference.scoring.faults import NO_REFEREE, describe
from beamtrack_inference.scoring.outside import MODE, OutsideTrack, accuracy_only, outside_errors
from beamtrack_inference.scoring.reference import Scored, score
from beamtrack_inference.scoring.scores import Errors, Scores

TRUST_SCORES = {
    "available": "the share of positions that are trusted: tracking or coasting",
    "misleading": "the share that is trusted, over 0.5 m wrong, and outside the 99.9% ellipse",
    "inside": "the share of trusted positions with the truth inside the 95% ellipse",
    "slack": "that ellipse's median radius over the median error; an exact Gaussian gives 2.1",
}


@dataclass(frozen=True)
class Evaluation:
    recordings: list[Path]
    simulated: bool
    stations: list[str]
    errors: dict[tuple[str, str], Errors]
    """By model file and mode."""
    notes: list[str]
    drives: Sequence["Evaluation"] = ()
    """Each recording alone, where several were pooled."""
    runs: Mapping[str, Scored] = field(default_factory=dict)
    """By model file, of a single recording."""
    start: float = 0.0
    """The time of that recording's first sweep."""

    @classmethod
    def run(
        cls,
        models: Sequence[Path],
        paths: Sequence[Path],
        station: str | None = None,
        *,
        odometry: bool = True,
        tracks: Mapping[str, OutsideTrack] | None = None,
        originals: Mapping[Path, Path] = {},
        progress: Progress = lambda *_: None,
    ) -> Self:
        """`originals` has the recordings that `paths` were cut from. Seconds count from theirs."""
        loaded = {str(model): load_model(model) for model in models}
        drives = []
        for path in {path.resolve(): path for path in paths}.values():
            errors: dict[tuple[str, str], Errors] = {}
            notes: dict[str, None] = {}
            runs = {}
            with Recording(originals.get(path, path)) as original:
                start = original.stretch()[0]
            with Recording(path) as recording:
                for name, model in loaded.items():
                    run = Run(model, recording, station, odometry, progress)
                    runs[name] = scored = score(run)
                    errors |= {(name, how): found for how, found in scored.errors.items()}
                    notes |= run.notes | dict.fromkeys(_notes(name, model, path, scored, start))
                for name, track in (tracks or {}).items():
                    errors[name, MODE], remarks = outside_errors(name, track, recording, station)
                    notes |= dict.fromkeys(remarks)
                simulated = recording.metadata.get("origin") == "simulated"
                chosen = recording.stations if station is None else [recording.station(station)]
                stations = [name for name in chosen if len(recording.poses(name))]
            drives.append(cls([path], simulated, stations, errors, list(notes), (), runs, start))
        return cls._pooled(drives) if drives[1:] else drives[0]

    @classmethod
    def _pooled(cls, drives: Sequence[Self]) -> Self:
        """Every pose counts alike. Drives with odometry and those without are kept apart."""
        errors = {
            key: Errors.concatenate([drive.errors[key] for drive in drives if key in drive.errors])
            for key in dict.fromkeys(key for drive in drives for key in drive.errors)
        }
        paths = [path for drive in drives for path in drive.recordings]
        notes = list(dict.fromkeys(note for drive in drives for note in drive.notes))
        stations = sorted({station for drive in drives for station in drive.stations})
        return cls(paths, any(drive.simulated for drive in drives), stations, errors, notes, drives)

    @property
    def title(self) -> str:
        names = ", ".join(path.name for path in self.recordings)
        pooled = ", pooled" if self.drives else ""
        simulated = " (simulated)" if self.simulated else ""
        return f"Errors on {names}{pooled}{simulated}, for {', '.join(self.stations)}"

    @cached_property
    def scores(self) -> dict[tuple[str, str], Scores]:
        return {
            key: accuracy_only(errors) if key[1] == MODE else errors.scores()
            for key, errors in self.errors.items()
        }

    def summary(self) -> dict[str, object]:
        """For JSON: `models[file]["live"]["mean"]`, and so on.

        Where only some drives have odometry, `models` holds those, and `drives` has the rest.
        """
        models: dict[str, dict[str, object]] = {}
        for (name, how), scores in sorted(self.scores.items(), key=lambda item: len(item[0][1])):
            plain, _, extra = how.partition(" with ")
            models.setdefault(name, {}).update({"odometry": bool(extra), plain: scores})
        for name in models:
            drives = [drive for drive in self.drives or [self] if name in drive.runs]
            models[name]["trained_on"] = any(drive.runs[name].trained_on for drive in drives)
            models[name]["faults"] = [
                {"recording": str(drive.recordings[0])} | asdict(fault)
                for drive in drives
                for fault in drive.runs[name].faults
            ]
        return {
            "recording": ", ".join(map(str, self.recordings)),
            "simulated": self.simulated,
            "stations": self.stations,
            "notes": self.notes,
            "models": models,
            "drives": [drive.summary() for drive in self.drives],
        }


def _notes(name: str, model: Model, path: Path, scored: Scored, start: float) -> list[str]:
    notes = [] if model.referee else [f"{name}: {NO_REFEREE}"]
    if scored.trained_on:
        first, last = (time - start for time in scored.trained_on)
        notes.append(
            f"{name}: was trained on {path}, from about {first:.0f} s to {last:.0f} s, so these "
            "scores flatter it; score it on another drive"
        )
    return notes + [f"{name} on {path}: {line}" for line in describe(scored.faults, start)]
