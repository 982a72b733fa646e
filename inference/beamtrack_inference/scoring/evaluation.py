"""Several models scored on one recording or on several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording
from beamtrack_inference.core.model import load_model
from beamtrack_inference.running.prediction import Run
from beamtrack_inference.scoring.outside import MODE, OutsideTrack, accuracy_only, outside_errors
from beamtrack_inference.scoring.reference import errors_of
from beamtrack_inference.scoring.scores import Errors, Scores


@dataclass(frozen=True)
class Evaluation:
    recordings: list[Path]
    simulated: bool
    errors: dict[tuple[str, str], Errors]
    """By model file and mode."""
    notes: list[str]
    drives: Sequence["Evaluation"] = ()
    """Each recording alone, where several were pooled."""

    @classmethod
    def run(
        cls,
        models: Sequence[Path],
        paths: Sequence[Path],
        station: str | None = None,
        *,
        odometry: bool = True,
        tracks: Mapping[str, OutsideTrack] | None = None,
        progress: Progress = lambda *_: None,
    ) -> Self:
        loaded = {str(model): load_model(model) for model in models}
        drives = []
        for path in {path.resolve(): path for path in paths}.values():
            errors: dict[tuple[str, str], Errors] = {}
            notes: dict[str, None] = {}
            with Recording(path) as recording:
                for name, model in loaded.items():
                    run = Run(model, recording, station, odometry, progress)
                    errors |= {(name, how): found for how, found in errors_of(run).items()}
                    notes |= run.notes
                for name, track in (tracks or {}).items():
                    errors[name, MODE], remarks = outside_errors(name, track, recording, station)
                    notes |= dict.fromkeys(remarks)
                simulated = recording.metadata.get("origin") == "simulated"
            drives.append(cls([path], simulated, errors, list(notes)))
        return cls._pooled(drives) if drives[1:] else drives[0]

    @classmethod
    def _pooled(cls, drives: Sequence[Self]) -> Self:
        """Every pose counts alike. Drives with odometry and those without are kept apart."""
        errors = {
            key: Errors.concatenate([drive.errors[key] for drive in drives if key in drive.errors])
            for key in dict.fromkeys(key for drive in drives for key in drive.errors)
        }
        paths = [path for drive in drives for path in drive.recordings]
        notes = [note for drive in drives for note in drive.notes]
        return cls(paths, any(drive.simulated for drive in drives), errors, notes, drives)

    @property
    def title(self) -> str:
        names = ", ".join(path.name for path in self.recordings)
        pooled = ", pooled" if self.drives else ""
        return f"Errors on {names}{pooled}{' (simulated)' if self.simulated else ''}"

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
        return {
            "recording": ", ".join(map(str, self.recordings)),
            "simulated": self.simulated,
            "models": models,
            "drives": [drive.summary() for drive in self.drives],
        }
