from pathlib import Path
from typing import Annotated

from typer import Argument, Option

NAMES = (
    "On a recording: baselines, window, supervision, day, extrapolation, corners, latent, "
    "ablation, or `paper` for all. On generated data: rolled-walk, sensor-field, antenna-table, "
    "perturbed-priors, or `label-free` for all."
)


def experiment(
    names: Annotated[list[str], Argument(metavar="NAME...", help=NAMES)],
    output: Annotated[Path, Option("--output", "-o", help="A folder. Give it again to resume.")],
    train: Annotated[list[Path] | None, Option(help="An aligned recording; may repeat.")] = None,
    on: Annotated[Path | None, Option(help="Score on this, not on the last tenth.")] = None,
    other_day: Annotated[Path | None, Option(help="The recording for the study `day`.")] = None,
    model: Annotated[list[str] | None, Option(help="Only this kind of model; may repeat.")] = None,
    seeds: Annotated[int | None, Option(min=1, max=100, help="[default: 3; quick: 2]")] = None,
    quick: Annotated[bool, Option("--quick", help="Short trainings.")] = False,
    effort: Annotated[float, Option(min=0.001, max=100, help="Scales every training.")] = 1.0,
    jobs: Annotated[
        int | None, Option(min=1, help="Local processes.  [default: all cores]")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster; `local` starts one.")
    ] = None,
) -> None:
    """Repeat the papers' studies, with tables and plots."""
    from beamtrack.terminal import progress_bar
    from beamtrack_inference.experiments.experiment import Experiment
    from beamtrack_inference.experiments.runner import Runner

    seeds = seeds or (2 if quick else 3)
    plan = Experiment(output, train or [], on, other_day, seeds, quick, effort, model or [])
    with progress_bar("experiment") as progress:
        tables = list(plan.run(names, Runner(output / "runs", jobs, ray, progress)))
    for title, table in tables:
        print(f"## {title}\n\n{table}")
    print(f"Tables and plots are in {output}")
