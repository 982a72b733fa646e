"""Drives the tracker through the virtual lab's faults, and writes the table in docs/trust.md."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from beamtrack.terminal import progress_bar
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.lab.simulation import simulate
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.model import Model
from beamtrack_inference.core.odometry import NO_ODOMETRY
from beamtrack_inference.experiments.cache import run_key
from beamtrack_inference.experiments.runner import Runner
from beamtrack_inference.running.tracks import track
from beamtrack_inference.scoring.scores import Errors
from beamtrack_inference.training.fitting import train
from benchmarks.pages import ROOT, rewrite, table

TRAINING_SECONDS, SECONDS = 1800, 150
ROOM_SEEDS = (101, 102, 103, 104)
"""No setting may be chosen in these rooms."""
LAB = {"furnished": True, "route": "roam", "rate": 1.5}
LAYOUTS: dict[str, dict[str, Any]] = {
    "Three routers": {"routers": 3},
    "Two routers": {"routers": 2},
    "One pair, both ends": {"routers": 1, "both_ends": True},
    "One router's end": {"routers": 1},
}


class Case(NamedTuple):
    options: dict[str, Any]
    """Of the drive."""
    fewest_routers: int = 1
    odometry: tuple[bool, ...] = (True, False)


CASES = {
    "None": Case({}),
    "Parking, spinning, reversing": Case({"route": "awkward"}),
    "Carried off by 3 m": Case({"faults": ["carried:robot1=3@60"]}),
    "A router moved by 1 m": Case({"faults": ["moved:ap1=1@60"]}),
    "A router turned by 25°": Case({"faults": ["turned:ap1=25@60"]}),
    "A router replaced": Case({"faults": ["replaced:ap1@60"]}),
    "A router silent": Case({"faults": ["silent:ap1@60"]}, fewest_routers=2),
    "Two routers swapped": Case({"faults": ["swapped:ap1=ap2@60"]}, fewest_routers=2),
    "Odometry jumps by 4 m": Case({"faults": ["jump:robot1=4@60"]}, odometry=(True,)),
    "Odometry frozen for 30 s": Case({"faults": ["frozen:robot1@60-90"]}, odometry=(True,)),
    "Odometry 1.5 times too long for 30 s": Case(
        {"faults": ["slip:robot1=1.5@60-90"]}, odometry=(True,)
    ),
    "Odometry in centimetres": Case({"faults": ["unit:robot1=cm"]}, odometry=(True,)),
}
Shares = dict[str, list[tuple[float, float]]]
"""For each case, with odometry and then without: the shares that mislead and that are available."""


def scores(model: Model, room: dict[str, Any], seed: int, case: Case) -> Iterator[list[Any]]:
    drive = simulate(SECONDS, **room | case.options, seed=seed, day=seed)
    sweeps = model.inputs.observe(drive.sweeps)
    for driven in case.odometry:
        odometry = drive.odometry["robot1"] if driven else NO_ODOMETRY
        found = Errors.of(track(model, sweeps, odometry), drive.poses["robot1"]).scores()
        yield [found["misleading"], found["available"]]


def try_room(room: dict[str, Any], folder: Path) -> None:
    with TemporaryDirectory() as scratch:
        write_recording(Path(scratch, "survey.beam"), TRAINING_SECONDS, seed=0, **room)
        model = train([Path(scratch, "survey.beam")], Options("tracker"))[0]
    shares = {
        name: list(scores(model, room, seed, case))
        for seed, (name, case) in enumerate(CASES.items(), start=1)
        if room["routers"] >= case.fewest_routers
    }
    (folder / "shares.json").write_text(json.dumps(shares), encoding="utf-8")


def measure(runner: Runner) -> dict[str, list[Shares]]:
    """For each layout, the shares in each of its rooms."""
    keys, tasks = {name: [] for name in LAYOUTS}, {}
    for name, layout in LAYOUTS.items():
        for seed in ROOM_SEEDS:
            room = LAB | layout | {"room_seed": seed}
            key = run_key("faults", room, CASES, TRAINING_SECONDS, SECONDS)
            tasks[key] = partial(try_room, room)
            keys[name].append(key)
    runner.run(tasks)
    return {
        name: [json.loads((runner.folder / key / "shares.json").read_bytes()) for key in own]
        for name, own in keys.items()
    }


def cell(rooms: list[Shares], case: str) -> str:
    if case not in rooms[0]:
        return ""
    means = 100 * np.mean([room[case] for room in rooms], axis=0)
    return " / ".join(f"{misleading:.1f} ({available:.0f})" for misleading, available in means)


def main(
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes; one for each core.")] = None,
    root: Annotated[Path, typer.Option(help="Holds docs/ and .results/.")] = ROOT,
) -> None:
    with progress_bar("faults") as progress:
        layouts = measure(Runner(root / ".results", jobs, progress=progress))
    method = (
        f"A tracker learns from {TRAINING_SECONDS // 60} minutes in a furnished room of the "
        f"virtual lab. It then follows a drive of {SECONDS} s for each fault, on another day and "
        "from a cold start. Most faults begin after a minute. A cell gives the percentage that "
        "misleads, and in brackets that which is available, with odometry / without. Each is the "
        f"mean over {len(ROOM_SEEDS)} rooms in which no setting was chosen."
    )
    rows = [[case, *(cell(rooms, case) for rooms in layouts.values())] for case in CASES]
    text = f"{method}\n\n{table(['Fault', *layouts], rows)}"
    rewrite(root / "docs" / "trust.md", "make results", text)


if __name__ == "__main__":
    typer.run(main)
