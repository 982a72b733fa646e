"""Several models scored on one recording."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording
from beamtrack_inference.model import load_model
from beamtrack_inference.prediction import Run
from beamtrack_inference.scores import Errors, Scores


@dataclass(frozen=True)
class Evaluation:
    recording: Path
    simulated: bool
    errors: dict[tuple[str, str], Errors]
    """By model file and mode."""
    notes: list[str]

    @classmethod
    def run(
        cls,
        models: Sequence[Path],
        path: Path,
        station: str | None = None,
        *,
        odometry: bool = True,
        progress: Progress = lambda *_: None,
    ) -> Self:
        loaded = {str(model): load_model(model) for model in models}
        errors: dict[tuple[str, str], Errors] = {}
        notes: dict[str, None] = {}
        with Recording(path) as recording:
            for name, model in loaded.items():
                run = Run(model, recording, station, odometry, progress)
                errors |= {(name, how): found for how, found in run.errors().items()}
                notes |= run.notes
            return cls(path, recording.metadata.get("origin") == "simulated", errors, list(notes))

    @property
    def title(self) -> str:
        return f"Errors on {self.recording.name}{' (simulated)' if self.simulated else ''}"

    @cached_property
    def scores(self) -> dict[tuple[str, str], Scores]:
        return {key: errors.scores() for key, errors in self.errors.items()}

    def summary(self) -> dict[str, object]:
        """For JSON: `models[file]["live"]["mean"]`, and so on."""
        models: dict[str, dict[str, object]] = {}
        for (name, how), scores in self.scores.items():
            plain, _, extra = how.partition(" with ")
            models.setdefault(name, {"odometry": bool(extra)})[plain] = scores
        return {"recording": str(self.recording), "simulated": self.simulated, "models": models}
