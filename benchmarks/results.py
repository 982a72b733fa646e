"""Trains and scores every model on every set, and writes docs/results.md and the README's table."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import degrees, dist
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import typer

from beamtrack.terminal import progress_bar
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import Poses
from beamtrack_collector.tables.importing import import_table
from beamtrack_collector.tables.poses import read_points
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.model import load_model, mode
from beamtrack_inference.experiments.cache import run_key
from beamtrack_inference.experiments.runner import Runner
from beamtrack_inference.scoring.evaluation import Evaluation
from beamtrack_inference.training.fitting import train
from benchmarks.pages import ROOT, rewrite, table
from benchmarks.sets import MODELS, SETS


def number(value: float) -> str:
    return f"{value:.{3 if value < 0.1 else 2 if value < 10 else 1}f}"


COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "Mean": ("mean", number),
    "Median": ("median", number),
    "90th": ("p90", number),
    "Heading": ("heading_mean", lambda radians: f"{degrees(radians):.1f}°"),
    "Misleading": ("misleading", "{:.1%}".format),
    "Available": ("available", "{:.1%}".format),
    "Inside": ("inside_95", "{:.1%}".format),
    "Slack": ("slack", "{:.1f}".format),
}
"""Each column's key among the scores of `evaluate`, and how it is written."""
ANCHORS = 20

INTRODUCTION = f"""# Results

`make results` writes this page and the README's table. It reads the sets from the
folder that `BEAMTRACK_DATA` names; none ships with beamtrack. `ARGS="--jobs 2"` sets the number of
processes. Finished work is kept in `.results/`, and reused for the same data, options and code.

Each model is trained once, with default settings and seed 0. It is scored on all of a set's test
drives together, as [`evaluate`](models.md#training-and-scoring) does. Errors are in metres.
"Heading" is the mean error, and the last four columns are the [scores of trust](trust.md#scores).
`label-free` learns from odometry, and from no poses but its anchors: the set's `points.csv`, or
else {ANCHORS} evenly spaced training poses.

- The real test drives last minutes, so their figures are rough.
- Settings are the same for all sets, and were chosen on training drives and in the virtual lab. But
  the test sets are not wholly blind: flaws seen on them have led to changes.
- A particle filter's figure varies with its seed, twofold or more where one bad stretch decides.
- The DDND paper's data is not available, so no figure compares with its tables. The rival is
  [its method](ddnd.md#the-published-model), trained by us on the same recordings."""
STUDIES = """## Studies

[`beamtrack experiment`](models.md#the-papers-studies) runs them in a folder.
`make results ARGS="--studies FOLDER"` puts its tables here, as means and deviations over seeds.
The recordings of `office` and `laps` are simulated."""

Result = dict[str, Any]
"""What `score` writes."""


def imported(folder: Path, scratch: Path) -> Path:
    if not folder.is_dir():
        raise SystemExit(f"{folder}: no such set; BEAMTRACK_DATA must name the folder of the sets")
    recording, odometry = scratch / f"{folder.parent.name}-{folder.name}", folder / "odometry.csv"
    import_table(
        folder / "sweeps.csv",
        recording,
        poses=folder / "poses.csv",
        odometry=odometry if odometry.exists() else None,
    )
    return recording


def contents(path: Path) -> list[object]:
    """All that a model can read in a recording. The file itself differs from import to import."""
    with Recording(path) as recording:
        readers = (recording.sweeps, recording.poses, recording.odometry)
        return [read(station) for station in recording.stations for read in readers]


def anchors(folder: Path) -> Poses:
    if (folder / "points.csv").exists():
        return read_points(folder / "points.csv")
    poses = read_points(folder / "poses.csv")
    return poses[((np.arange(ANCHORS) + 0.5) * len(poses) / ANCHORS).astype(int)]


def fit(recording: Path, options: Options, folder: Path) -> None:
    train([recording], options)[0].save(folder / "model")


def score(path: Path, recordings: list[Path], folder: Path) -> None:
    """By mode: the pooled scores and each drive's. With odometry too, if the model takes it."""
    model, pooled, drives = load_model(path), {}, {}
    for odometry in (True, False) if model.estimator.uses_odometry else (False,):
        found = Evaluation.run([path], recordings, odometry=odometry)
        for key, scores in found.scores.items():
            pooled[key[1]] = scores
            drives[key[1]] = [drive.scores[key] for drive in found.drives if key in drive.scores]
    result = {"pooled": pooled, "drives": drives, "findings": model.weights.findings}
    (folder / "result.json").write_text(json.dumps(result), encoding="utf-8")


def measure(data: Path, runner: Runner) -> dict[str, dict[str, Result]]:
    """The result of each model, on each set."""
    trainings, scorings, keys = {}, {}, {name: {} for name in SETS}
    with TemporaryDirectory() as scratch:
        folders = {folder for each in SETS.values() for folder in (each.train, *each.tests)}
        paths = {folder: imported(data / folder, Path(scratch)) for folder in sorted(folders)}
        digests = {folder: run_key("data", contents(path)) for folder, path in paths.items()}
        for name, each in SETS.items():
            for title, (options, only_on) in MODELS.items():
                if only_on and name not in only_on:
                    continue
                if options.kind == "label-free":
                    options = replace(options, anchors=anchors(data / each.train))
                trained = run_key(
                    f"{Path(each.train).name}-{options.kind}", options, digests[each.train]
                )
                scored = run_key(f"{name}-scores", trained, [digests[test] for test in each.tests])
                trainings[trained] = partial(fit, paths[each.train], options)
                tests = [paths[test] for test in each.tests]
                scorings[scored] = partial(score, runner.folder / trained / "model", tests)
                keys[name][title] = scored
        runner.run(trainings)
        runner.run(scorings)
    return {
        name: {
            title: json.loads((runner.folder / key / "result.json").read_bytes())
            for title, key in row.items()
        }
        for name, row in keys.items()
    }


def headline(results: dict[str, dict[str, Result]]) -> str:
    """The mean live error of each model, without odometry and with it."""
    shown, rows = [name for name, each in SETS.items() if each.headline], []
    for title in MODELS:
        for odometry in (False, True):
            how = mode(smooth=False, odometry=odometry)
            found = [results[name].get(title, {}).get("pooled", {}).get(how) for name in shown]
            if any(found):
                means = [number(scores["mean"]) if scores else "" for scores in found]
                rows.append([title + " with odometry" * odometry, *means])
    return table(["Model", *(f"`{name}` ({SETS[name].source})" for name in shown)], rows)


def section(name: str, results: dict[str, Result]) -> Iterator[str]:
    each = SETS[name]
    yield f"## {name} ({each.source})"
    tests = " and ".join(f"`{Path(test).name}`" for test in each.tests)
    yield f"{each.about}\nTrained on `{Path(each.train).name}` and scored on {tests}."
    header, rows = ["Model", "Track", *COLUMNS] + ["Each drive's mean"] * (len(each.tests) > 1), []
    for title, result in results.items():
        for how, scores in sorted(result["pooled"].items()):
            cells = ["" if scores[k] is None else write(scores[k]) for k, write in COLUMNS.values()]
            drives = ", ".join(number(drive["mean"]) for drive in result["drives"][how])
            rows.append([title, how, *cells] + [drives] * bool(drives))
    yield table(header, rows)
    for title, result in results.items():
        misses = [
            f"{router} {number(dist((place['x'], place['y']), each.routers[router]))} m"
            for router, place in result["findings"].get("routers", {}).items()
            if router in each.routers
        ]
        if misses and MODELS[title].options.kind != "ddnd":  # those are its referee's, the tracker
            yield f"Errors of the routers' positions that {title} found: {', '.join(misses)}."


def page(results: dict[str, dict[str, Result]], studies: Path | None) -> str:
    parts = [
        INTRODUCTION,
        *(part for name in SETS for part in section(name, results[name])),
        STUDIES,
    ]
    for path in sorted(studies.glob("*.md")) if studies else []:
        parts += [f"### {path.stem}", path.read_text(encoding="utf-8").strip()]
    return "\n\n".join(parts) + "\n"


def main(
    data: Annotated[Path, typer.Option(envvar="BEAMTRACK_DATA")] = ROOT.parent / "shared" / "data",
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes; one for each core.")] = None,
    studies: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Written by `beamtrack experiment`."),
    ] = None,
    root: Annotated[Path, typer.Option(help="Holds README.md, docs/ and .results/.")] = ROOT,
) -> None:
    """Train and score every model on every set, and write the results page."""
    with progress_bar("results") as progress:
        results = measure(data, Runner(root / ".results", jobs, progress=progress))
    (root / "docs" / "results.md").write_text(page(results, studies), encoding="utf-8")
    rewrite(root / "README.md", "make results", headline(results))


if __name__ == "__main__":
    typer.run(main)
