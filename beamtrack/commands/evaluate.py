from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beamtrack.commands.options import ReplaceAny

REPORT_MARK = rb"\A<!doctype html>.*\n<title>Errors on "


def evaluate(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="Trained models.")],
    on: Annotated[
        list[Path],
        Option(metavar="RUN.beam", help="An aligned recording, not trained on. Repeat to pool."),
    ],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    report: Annotated[Path | None, Option(help="Also write a self-contained HTML page.")] = None,
    station: Annotated[str | None, Option(help="Only this station.")] = None,
    odometry: Annotated[bool, Option(help="Use odometry, if recording and model have it.")] = True,
    overwrite: ReplaceAny = False,
) -> None:
    """Score models against a recording's poses, live and smooth."""
    import json

    from beamtrack.terminal import print_notes, print_table, progress_bar
    from beamtrack_collector.files import require_own_output
    from beamtrack_inference.scoring.evaluation import Evaluation
    from beamtrack_inference.scoring.scores import score_table

    if report:
        require_own_output(report, REPORT_MARK, overwrite=overwrite)
    with progress_bar("evaluating") as progress:
        result = Evaluation.run(models, on, station, odometry=odometry, progress=progress)
    print_notes(result.notes)
    if as_json:
        print(json.dumps(result.summary(), indent=2))
    else:
        for part in (*result.drives, result):
            print(f"{part.title}:")
            print_table(score_table(part.scores))
    if report:
        from beamtrack_inference.scoring.report import write_report

        write_report(result, report)
