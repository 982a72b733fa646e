"""An evaluation as one self-contained HTML page, which also fits a phone."""

from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from html import escape
from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure

from beamtrack_collector.files import whole_file
from beamtrack_inference.scoring.evaluation import TRUST_SCORES, Evaluation
from beamtrack_inference.scoring.plots import (
    PANEL,
    error_cdfs,
    error_map,
    error_over_time,
    track_over_truth,
)
from beamtrack_inference.scoring.scores import score_table

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 66rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; line-height: 1.25 }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .3rem .55rem; border-bottom: 1px solid #d8dde5; text-align: right }
th:nth-child(-n+2), td:nth-child(-n+2) { text-align: left }
.notes { padding: .6rem 1rem .6rem 2rem; background: #fff6e0; border-radius: .4rem }
.panels { display: grid; gap: 1rem;
          grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)) }
figure { margin: 0 }
figcaption { font-weight: 600 }
img { width: 100% }
@media (max-width: 40rem) {
  tr { display: flex; flex-wrap: wrap; padding: .4rem 0; border-bottom: 1px solid #d8dde5 }
  tr:first-child { display: none }
  td { width: 25%; padding: .1rem 0; border: 0; text-align: left }
  td:nth-child(-n+2) { width: 50%; font-weight: 600; white-space: normal }
  td:nth-child(n+3)::before { content: attr(title); display: block; font-size: 12px; color: #667 }
}
"""
DPI = 130


def write_report(evaluation: Evaluation, path: Path) -> None:
    header, *rows = score_table(evaluation.scores)
    files = {name for name, _ in evaluation.errors}
    distinct = len({Path(name).name for name in files}) == len(files)

    def short(name: str) -> str:
        return Path(name).name if distinct else name

    errors = {f"{short(name)}, {how}": found for (name, how), found in evaluation.errors.items()}
    notes = "".join(f"<li>{escape(note)}" for note in evaluation.notes)
    meanings = "".join(f"<li><b>{name}</b>: {text}" for name, text in TRUST_SCORES.items())
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f"<title>{escape(evaluation.title)}</title><style>{STYLE}</style>",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<h1>{escape(evaluation.title)}</h1>",
        f'<ul class="notes">{notes}</ul>' if notes else "",
        "<p>A <b>live</b> position uses only the sweeps that had arrived by its time. A "
        "<b>smooth</b> one may use later sweeps too. The errors count every reference pose that "
        "a track covers, whatever the status there.</p>",
        f'<div class="table"><table>{_row("th", header, header)}',
        *(_row("td", row, header) for row in rows),
        f"</table></div><ul>{meanings}</ul>",
        _section(
            "Live error against the stated bound",
            dict(_timelines(evaluation, short)),
            "The bound is the edge of the 95% ellipse in the direction of the error.",
        ),
        _section("Distribution of the error", {"All tracks": error_cdfs(errors, PANEL)}),
        _section("Tracks over the truth", {k: track_over_truth(e) for k, e in errors.items()}),
        _section(
            "Mean error by place",
            {name: error_map(found) for name, found in errors.items()},
            "Each map has its own scale.",
        ),
        "</html>",
    ]
    with whole_file(path, overwrite=True) as scratch:
        scratch.write_text("\n".join(page), encoding="utf-8")


def _timelines(evaluation: Evaluation, short: Callable[[str], str]) -> Iterator[tuple[str, Figure]]:
    for number, drive in enumerate(evaluation.drives or [evaluation], 1):
        where = f" in drive {number}, {drive.recordings[0].name}" if evaluation.drives else ""
        for name, scored in drive.runs.items():
            for station, errors in scored.live.items():
                yield f"{short(name)}, {station}{where}", error_over_time(errors, drive.start)


def _row(tag: str, texts: list[str], titles: list[str]) -> str:
    """A phone has no room for the header, and shows each cell's title above it."""
    cells = zip(titles, map(escape, texts), strict=True)
    return "<tr>" + "".join(f'<{tag} title="{title}">{text}</{tag}>' for title, text in cells)


def _section(title: str, figures: Mapping[str, Figure], remark: str = "") -> str:
    panels = "".join(_panel(escape(caption), figure) for caption, figure in figures.items())
    return panels and f'<h2>{title}</h2><p>{remark}</p><div class="panels">{panels}</div>'


def _panel(caption: str, figure: Figure) -> str:
    image = BytesIO()
    figure.savefig(image, format="png", dpi=DPI)
    source = f"data:image/png;base64,{b64encode(image.getvalue()).decode()}"
    return (
        f'<figure><figcaption>{caption}</figcaption><img alt="{caption}" src="{source}"></figure>'
    )
