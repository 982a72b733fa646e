"""A short description of an export, for those who publish it and those who find it."""

import re
from collections import Counter
from importlib.metadata import version
from pathlib import Path

from beamtrack_collector.export.selection import Selection
from beamtrack_collector.labels import describe_span
from beamtrack_collector.records import MAX_TIME_ERROR, POSE_RATE
from beamtrack_collector.tables.sidecar import Sidecar, sidecar_path

ORIGINS = {
    "simulated": "**Simulated** by beamtrack's virtual lab; nothing here was measured.",
    "live": "Read from routers by beamtrack's collector.",
}
COLUMNS = f"""\
| Column | Meaning |
|---|---|
| `time` | Unix seconds |
| `time_error` | Its bound in seconds. Over {MAX_TIME_ERROR}, a sweep has no pose |
| `arrival` | When the collector had the sweep |
| `router`, `station` | The two ends of the link. The station rides on the robot |
| `sender` | Which of the two swept its sectors. The other heard them |
| `direction` | 0 if the sender began the exchange, 1 if it answered, -1 if unknown |
| `s0`, `s1`, ... | Each sector's level in dB; empty if it was missed |
| `x`, `y`, `yaw` | Metres and radians, at {POSE_RATE} Hz. Absent or empty where unknown |
| `frame` | Of the poses, a map. Odometry has a frame of its own, and drifts |"""
TO_ADD = """\
## To add before publishing

- Authors, licence and citation.
- The room, the hardware, where the routers hung, and how accurate the poses are.
- Check the names in the tables and in `{sidecar}`. They may hold the addresses of your routers and
  the paths of your files. A station that the site file does not name goes by its MAC address."""


def write_datasheet(selection: Selection, sidecar: Sidecar, sweeps: Path) -> None:
    metadata, form = sidecar.metadata, sweeps.suffix[1:]
    links = [link for link in selection.recording.link_counts() if link[1] in selection.stations]
    events = Counter(event.kind for event in sidecar.events)
    offsets = {
        f"{_text(each['station'])} {each['offset']:+.2f} s": None
        for each in metadata.get("alignments", [])
        if "offset" in each
    }
    if "labels" in events:
        offsets["as measured while driving, in the events `labels`"] = None
    facts = {
        "Time": describe_span(*selection.span),
        "Map": _text(metadata.get("map") or "not named"),
        "Sweeps": f"{sum(link[-1] for link in links):,}, over {len(selection.sectors)} sectors",
        "Clock offsets taken out of the poses": ", ".join(offsets) or "none",
        "Events": ", ".join(f"{_text(kind)} ({n:,})" for kind, n in events.items()) or "none",
        "Tables": ", ".join(f"`{name}`" for name in sidecar.sha256),
        "Events, metadata and checksums": f"`{sidecar_path(sweeps).name}`",
    }
    options = "".join(
        f" --{Path(name).stem} {name}" for name in sidecar.sha256 if name != sweeps.name
    )
    source = "parquet ." if form == "parquet" else f"table {sweeps.name}{options}"
    parts = [
        f"# {_text(selection.recording.path.stem)}",
        f"Radio sweeps and a robot's poses, exported by beamtrack {version('beamtrack')}. "
        + ORIGINS.get(str(metadata.get("origin")), "They were imported from other files."),
        "\n".join(f"- {name}: {value}" for name, value in facts.items()),
        "| Router | Station | Direction | Sender | Sweeps |\n|---|---|---|---|---|\n"
        + "\n".join(f"| {' | '.join(map(_text, link))} |" for link in sorted(links)),
        COLUMNS,
        f"`beamtrack import {source} -o run.beam` makes the recording again.",
        TO_ADD.format(sidecar=sidecar_path(sweeps).name),
    ]
    sweeps.with_name(f"datasheet-{form}.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def _text(value: object) -> str:
    """On one line, and without meaning in Markdown."""
    return re.sub(r"[\\`*_\[\]<>|&~!#$]", r"\\\g<0>", " ".join(str(value).split()))
