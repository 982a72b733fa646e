"""Plans the runs that some studies need, has them done, and writes each study's results."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_inference.core.kinds import kind_named
from beamtrack_inference.experiments.cache import run_key
from beamtrack_inference.experiments.ddnd_studies import STUDIES, Entry
from beamtrack_inference.experiments.label_free.studies import STUDIES as GENERATED
from beamtrack_inference.experiments.results import Row, latent_figure, write_tables
from beamtrack_inference.experiments.runner import Runner, Task
from beamtrack_inference.experiments.trials import CORNERS, Data, Trial, read_errors
from beamtrack_inference.scoring.plots import error_cdfs, tracks_over_truth
from beamtrack_inference.scoring.scores import Errors


@dataclass(frozen=True)
class Experiment:
    folder: Path
    train: Sequence[Path] = ()
    test: Path | None = None
    other_day: Path | None = None
    seeds: int = 3
    quick: bool = False
    effort: float = 1.0
    kinds: Sequence[str] = ()
    """Keep only the rows of these kinds of model; none means all."""

    def run(self, names: Sequence[str], runner: Runner) -> Iterator[tuple[str, str]]:
        """Yield each study's title and Markdown table."""
        studies = self._expand(names)
        tasks: dict[str, Task] = {}
        for name in studies:
            tasks |= self._tasks(name)
        runner.run(tasks)
        for name in studies:
            write = self._write_generated if name in GENERATED else self._write_recorded
            simulated = name in GENERATED or self._data.material.simulated
            yield f"{name}{' (simulated)' if simulated else ''}", write(name, runner.folder)

    def _expand(self, names: Sequence[str]) -> list[str]:
        for kind in self.kinds:
            kind_named(kind)
        paper = [name for name in STUDIES if name != "day" or self.other_day]
        groups = {
            "paper": [name for name in paper if self._entries(name)],
            "label-free": [*GENERATED],
        }
        studies = list(dict.fromkeys(study for name in names for study in groups.get(name, [name])))
        for name in studies:
            if name in GENERATED:
                continue
            if name not in STUDIES:
                known = ", ".join([*groups, *STUDIES, *GENERATED])
                raise BeamtrackError(f"unknown study {name!r}; choose from {known}")
            if not self.train:
                raise BeamtrackError(f"the study {name!r} needs a recording: --train RUN.beam")
            if name == "day" and not self.other_day:
                raise BeamtrackError("the study 'day' needs --other-day RUN.beam")
            if not self._entries(name):
                raise BeamtrackError(f"the study {name!r} has no {' or '.join(self.kinds)} model")
        return studies

    @cached_property
    def _data(self) -> Data:
        return Data.read(self.train, self.test, self.other_day)

    @cached_property
    def _corners(self) -> list[str]:
        """Those that the test route enters."""
        route = np.concatenate([segment.poses.xy for segment in self._data.test])
        return [corner for corner in CORNERS if self._data.in_corner(corner, route).sum() >= 10]

    def _entries(self, name: str) -> list[Entry]:
        return [e for e in STUDIES[name] if not self.kinds or e.options.kind in self.kinds]

    def _trials(self, entry: Entry, seed: int) -> list[Trial]:
        # Only networks and filters draw random numbers; the others are trained once.
        seed = 0 if entry.options.kind in ("svr", "knn") else seed
        options = entry.tuned(seed, self.effort, quick=self.quick)
        if entry.cropped and not self._corners:
            raise BeamtrackError("the test route enters no corner of the training route")
        return [Trial(options, c) for c in self._corners] if entry.cropped else [Trial(options)]

    def _tasks(self, name: str) -> dict[str, Task]:
        seeds = range(self.seeds)
        if name in GENERATED:
            return {self._key(name, s): partial(_generate, name, s, self.quick) for s in seeds}
        trials = [t for s in seeds for entry in self._entries(name) for t in self._trials(entry, s)]
        return {trial.key(self._data): partial(trial.perform, self._data) for trial in trials}

    def _key(self, name: str, seed: int) -> str:
        return run_key(f"{name}-seed{seed}", self.quick)

    def _caption(self, name: str) -> str:
        """How a study's figures came about."""
        runs = f"Seeds: {self.seeds}." + " Quick." * self.quick
        if name in GENERATED:
            return f"Simulated. {runs}"
        tested = [self.test.name if self.test else "its last tenth"]
        tested += [self.other_day.name] if self.other_day and name == "day" else []
        return (
            "Simulated. " * self._data.material.simulated
            + f"Trained on {', '.join(path.name for path in self.train)} and scored on "
            + f"{' and '.join(tested)}, in metres. Effort: {self.effort:g}. {runs}"
        )

    def _write_generated(self, name: str, done: Path) -> str:
        rows: list[Row] = []
        for seed in range(self.seeds):
            source = done / self._key(name, seed)
            rows += [
                row | {"seed": seed} for row in json.loads((source / "rows.json").read_bytes())
            ]
            for plot in source.glob("*.png"):
                shutil.copy(plot, self.folder)
        return write_tables(rows, self.folder / name, self._caption(name))

    def _write_recorded(self, name: str, done: Path) -> str:
        rows: list[Row] = []
        shown: dict[str, Errors] = {}
        for entry in self._entries(name):
            ahead = entry.measure == "ahead"
            for seed in range(self.seeds):
                folders = [done / trial.key(self._data) for trial in self._trials(entry, seed)]
                main = "ahead" if ahead else f"{entry.measure}-smooth"
                errors = [read_errors(folder, main) for folder in folders]
                row: dict[str, str | float] = {"variant": entry.name, "seed": seed}
                row |= _summarise(errors, "" if ahead else "smooth ")
                if not ahead:
                    live = [read_errors(folder, f"{entry.measure}-live") for folder in folders]
                    row["live mean"] = _summarise(live, "")["mean"]
                rows.append(row)
                shown.setdefault(entry.name, Errors.concatenate(errors))
        if name == "latent":
            latent_figure(folders[0] / "latent.npz").savefig(self.folder / "latent.png")
        else:
            error_cdfs(shown).savefig(self.folder / f"{name}-cdf.png")
            tracks_over_truth(shown).savefig(self.folder / f"{name}-tracks.png")
        return write_tables(rows, self.folder / name, self._caption(name))


def _summarise(errors: Sequence[Errors], prefix: str) -> dict[str, str | float]:
    """Averaged over the corners, where there are several (the paper's table VI)."""
    figures = [(e.distance.mean(), *np.quantile(e.distance, [0.5, 0.9])) for e in errors if len(e)]
    names = (prefix + name for name in ("mean", "median", "90th"))
    return dict(zip(names, np.mean(figures, axis=0).tolist(), strict=True))


def _generate(name: str, seed: int, quick: bool, folder: Path) -> None:
    (folder / "rows.json").write_text(json.dumps(GENERATED[name](folder, seed, quick)))
