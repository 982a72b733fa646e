"""An evaluation as one self-contained HTML page."""

from base64 import b64encode
from html import escape
from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure

from beamtrack_collector.files import whole_file
from beamtrack_inference.scoring.evaluation import Evaluation
from beamtrack_inference.scoring.plots import error_cdfs, error_maps, tracks_over_truth
from beamtrack_inference.scoring.scores import score_table

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 66rem; margin: 2rem auto;
       padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #d8dde5; text-align: right }
th:nth-child(-n+2), td:nth-child(-n+2) { text-align: left }
img { max-width: 100% }
"""


def write_report(evaluation: Evaluation, path: Path) -> None:
    header, *rows = score_table(evaluation.scores)
    names = [Path(name).name for name, _ in evaluation.errors]
    short = len(set(names)) == len({name for name, _ in evaluation.errors})
    errors = {
        f"{Path(name).name if short else name}, {how}": found
        for (name, how), found in evaluation.errors.items()
    }
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f"<title>{escape(evaluation.title)}</title><style>{STYLE}</style>",
        f"<h1>{escape(evaluation.title)}</h1>",
        "<p>A <b>live</b> position uses only the sweeps that had arrived by its time. A "
        "<b>smooth</b> one may use later sweeps too. Every reference pose that a track covers "
        "counts, whatever the status there.</p>",
        f"<table>{_row('th', header)}{''.join(_row('td', row) for row in rows)}</table>",
        *(f"<p>{escape(note)}</p>" for note in evaluation.notes),
        _section("Distribution of the error", error_cdfs(errors)),
        _section("Tracks over the truth", tracks_over_truth(errors)),
        _section("Mean error by place", error_maps(errors)),
        "</html>",
    ]
    with whole_file(path, overwrite=True) as scratch:
        scratch.write_text("\n".join(page), encoding="utf-8")


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _section(title: str, figure: Figure) -> str:
    image = BytesIO()
    figure.savefig(image, format="png", dpi=100)
    source = f"data:image/png;base64,{b64encode(image.getvalue()).decode()}"
    return f'<h2>{title}</h2><img alt="{title}" src="{source}">'
