"""Adapts the office's models, and adds the last section to docs/results.md."""

import json
from collections.abc import Iterator
from functools import partial
from math import dist
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer

from beamtrack.terminal import progress_bar
from beamtrack_collector.curating.excerpts import excerpts
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.recording import Recording
from beamtrack_inference.adapting.models import adapt
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.model import Model, load_model
from beamtrack_inference.experiments.cache import run_key
from beamtrack_inference.experiments.runner import Runner
from beamtrack_inference.running.prediction import Run
from beamtrack_inference.scoring.reference import score
from beamtrack_inference.training.fitting import train
from benchmarks.pages import ROOT, table
from benchmarks.results import contents, fit, imported, number

TITLE = "## Adapting (simulated)"
HALF_SECONDS, BUMPED_AP1 = 300, (0.485, 0.993)
ROUNDS, ROUND_SECONDS = 20, 180
ROOM = {"furnished": True, "room_seed": 11, "routers": 3, "route": "roam", "rate": 1.5}


def misses(model: Model, path: Path, *, odometry: bool) -> np.ndarray:
    """(n, 2) The live estimates less the truth."""
    with Recording(path) as recording:
        errors = score(Run(model, recording, odometry=odometry)).errors
    (live,) = (found for how, found in errors.items() if how.startswith("live"))
    return live.estimate - live.truth


def mean_errors(model: Model, path: Path) -> str:
    found = (misses(model, path, odometry=odometry) for odometry in (True, False))
    return " / ".join(number(np.hypot(*each.T).mean()) for each in found)


def bumped(path: Path, recording: Path, folder: Path) -> None:
    old = load_model(path)
    with excerpts([recording], 0, HALF_SECONDS) as first:
        new = adapt(old, first.paths, poses=False).model
    with excerpts([recording], HALF_SECONDS, np.inf) as second:
        cells = [mean_errors(model, second.paths[0]) for model in (old, new)]
    ap1 = new.card.findings["routers"]["ap1"]
    cells.append(number(dist((ap1["x"], ap1["y"]), BUMPED_AP1)))
    (folder / "rows.json").write_text(json.dumps([[f"`{old.card.kind}`", *cells]]), "utf-8")


def unchanged(folder: Path) -> None:
    with TemporaryDirectory() as scratch:

        def drive(seed: int, seconds: float) -> Path:
            write_recording(Path(scratch, f"{seed}.beam"), seconds, seed=seed, **ROOM)
            return Path(scratch, f"{seed}.beam")

        first, test = train([drive(0, 1800)], Options("tracker"))[0], drive(1, 600)
        last = first
        for seed in range(2, 2 + ROUNDS):
            last = adapt(last, [drive(seed, ROUND_SECONDS)], poses=False).model
        rows = [
            [
                str(rounds),
                str(model.card.training.get("adapted", 0)),
                mean_errors(model, test),
                number(np.hypot(*np.median(misses(model, test, odometry=True), axis=0))),
            ]
            for rounds, model in ((0, first), (ROUNDS, last))
        ]
    (folder / "rows.json").write_text(json.dumps(rows), "utf-8")


def section(data: Path, runner: Runner, kinds: list[str]) -> Iterator[str]:
    with TemporaryDirectory() as scratch:
        office, moved = (
            imported(data / "furnished" / name, Path(scratch))
            for name in ("office-train", "office-bumped")
        )
        learnt, seen = (run_key("data", contents(path)) for path in (office, moved))
        # The keys are those of the page's other sections, whose models are then reused.
        trained = {run_key(f"office-train-{k}", Options(k), learnt): Options(k) for k in kinds}
        runner.run({key: partial(fit, office, options) for key, options in trained.items()})
        tasks = {
            run_key("adapted", key, seen): partial(bumped, runner.folder / key / "model", moved)
            for key in trained
        }
        tasks[run_key("unchanged", ROOM, ROUNDS, ROUND_SECONDS)] = partial(unchanged)
        runner.run(tasks)
    *models, rounds = (
        json.loads((runner.folder / key / "rows.json").read_bytes()) for key in tasks
    )
    yield TITLE
    yield (
        "Errors are live means, with odometry / without. The models of `office` "
        "[adapt](adapting.md) to the first half of `office-bumped`, without its poses, and are "
        "scored on the second."
    )
    yield table(["Model", "Before", "After", "Error of ap1's new place"], [m[0] for m in models])
    yield (
        f"A tracker adapts {ROUNDS} times in a row, without poses, to new drives of "
        f"{ROUND_SECONDS} s in an unchanged room of the virtual lab. The frame's offset is the "
        "median of the misses."
    )
    yield table(["Rounds", "Rounds that changed it", "Error", "The frame's offset"], rounds)


def main(
    data: Annotated[Path, typer.Option(envvar="BEAMTRACK_DATA")] = ROOT.parent / "shared" / "data",
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes; one for each core.")] = None,
    model: Annotated[list[str] | None, typer.Option(help="By default tracker and ddnd.")] = None,
    root: Annotated[Path, typer.Option(help="Holds docs/ and .results/.")] = ROOT,
) -> None:
    with progress_bar("adapting") as progress:
        runner = Runner(root / ".results", jobs, progress=progress)
        parts = list(section(data, runner, model or ["tracker", "ddnd"]))
    page = root / "docs" / "results.md"
    before = page.read_text(encoding="utf-8").partition(TITLE)[0].rstrip()
    page.write_text("\n\n".join([before, *parts]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
