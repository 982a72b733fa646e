from math import inf
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beamtrack.commands.options import End, ReplaceAny, Start

TRACK_SUFFIXES = (".csv", ".tsv", ".txt", ".tum", ".parquet")
REPORT_MARK = rb"\A<!doctype html>.*\n<title>Errors on "


def evaluate(
    models: Annotated[
        list[Path], Argument(metavar="MODEL...", help="Trained models, or tracks as track.csv.")
    ],
    on: Annotated[
        list[Path],
        Option(metavar="RUN.beam", help="An aligned recording, not trained on. Repeat to pool."),
    ],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    report: Annotated[Path | None, Option(help="Also write a self-contained HTML page.")] = None,
    station: Annotated[str | None, Option(help="Only this station.")] = None,
    odometry: Annotated[bool, Option(help="Use odometry, if recording and model have it.")] = True,
    start: Start = 0.0,
    end: End = inf,
    overwrite: ReplaceAny = False,
) -> None:
    """Score models and tracks against a recording's poses."""
    import json
    from dataclasses import replace

    from beamtrack.terminal import print_notes, print_table, progress_bar
    from beamtrack_collector.curating.excerpts import excerpts
    from beamtrack_collector.files import require_own_output
    from beamtrack_inference.scoring.evaluation import TRUST_SCORES, Evaluation
    from beamtrack_inference.scoring.scores import score_table

    if report:
        require_own_output(report, REPORT_MARK, overwrite=overwrite)
    tables = [path for path in models if path.suffix.lower() in TRACK_SUFFIXES]
    models, tracks = [path for path in models if path not in tables], {}
    for path in tables:
        from beamtrack_collector.tables.poses import read_poses

        tracks[str(path)] = dict(read_poses(path, frame=""))
    with excerpts(on, start, end) as cuts, progress_bar("evaluating") as progress:
        result = Evaluation.run(
            models,
            cuts.paths,
            station,
            odometry=odometry,
            tracks=tracks,
            originals=dict(zip(cuts.paths, cuts.originals, strict=True)),
            progress=progress,
        )
    result = replace(result, notes=list(map(cuts.renamed, result.notes)))
    print_notes(result.notes)
    if as_json:
        print(cuts.renamed(json.dumps(result.summary(), indent=2, ensure_ascii=False)))
    else:
        for part in (*result.drives, result):
            print(f"{part.title}:")
            print_table(score_table(part.scores))
        if models:
            print()
            print_table(list(TRUST_SCORES.items()))
    if report:
        from beamtrack_inference.scoring.report import write_report

        write_report(result, report)
