"""A recording's summary as tables of text."""

from datetime import timedelta
from typing import Any

from beamtrack_collector.labels import describe_span
from beamtrack_collector.records import INITIATOR, MAX_TIME_ERROR, RESPONDER, sector_ranges

Rows = list[list[str]]
DIRECTIONS = {INITIATOR: "initiator", RESPONDER: "responder"}


def tables(summary: dict[str, Any]) -> list[Rows]:
    with_headers = (_links(summary), _routes(summary))
    return [_facts(summary), *(rows for rows in with_headers if len(rows) > 1)]


def describe_sectors(numbers: list[int]) -> str:
    """As "36: 0-30, 59-63"."""
    return f"{len(numbers)}: {', '.join(sector_ranges(numbers))}"


def _facts(summary: dict[str, Any]) -> Rows:
    sweeps, undated = summary["sweeps"], summary["sweeps"] - summary["well_dated"]
    facts = {
        "map": summary["map"],
        "origin": summary["origin"],
        "time": sweeps and describe_span(summary["start"], summary["end"]),
        "duration": timedelta(seconds=round(summary["duration"])),
        "sweeps": f"{sweeps:,}, of which {summary['labelled']:,} have a pose",
        "badly dated": undated
        and f"{undated:,} sweeps, worse than {MAX_TIME_ERROR} s: never labelled",
        "sectors": sweeps and describe_sectors(summary["sectors"]),
        "lost frames": f"{summary['lost_frames']:,}" if summary["lost_frames"] else "",
        "events": _counts(summary["events"]),
        "unlisted stations": _counts(summary["unlisted"]),
    }
    return [[name, str(value)] for name, value in facts.items() if value]


def _links(summary: dict[str, Any]) -> Rows:
    names = ["station", "router", "direction", "sender"]
    figures = ["sweeps", "with a pose", "per second", "breaks", "sectors heard", "mean dB"]
    return [names + figures] + [
        [
            link["station"],
            link["router"],
            DIRECTIONS.get(link["direction"], "unknown"),
            link["sender"],
            f"{link['sweeps']:,}",
            f"{link['labelled'] / link['sweeps']:.1%}",
            *(
                "" if link[key] is None else f"{link[key]:g}"
                for key in ("rate", "breaks", "sectors_heard", "mean_snr")
            ),
        ]
        for link in summary["links"]
    ]


def _routes(summary: dict[str, Any]) -> Rows:
    rows = [["station", "kind", "rows", "frame", "metres", "x", "y", "clock offset"]]
    for kind in ("poses", "odometry"):
        for station, route in summary[kind].items():
            left, bottom, right, top = route["bounds"]
            offsets = [
                f"{each['offset']:+.2f} s{' at first' * ('course' in each)}"
                for each in summary["alignments"]
                if (each["station"], each["kind"]) == (station, kind) and "offset" in each
            ]
            figures = [f"{route['rows']:,}", route["frame"], f"{route['metres']:,}"]
            extent = [f"{left} to {right}", f"{bottom} to {top}"]
            rows.append([station, kind, *figures, *extent, ", ".join(offsets)])
    return rows


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
