"""What `info` tells a person of a model, as tables of text."""

from dataclasses import fields
from datetime import timedelta
from typing import Any

from beamtrack_inference.core.kinds import TAKEN_ONLY_BY, Options
from beamtrack_inference.scoring.scores import score_table

Rows = list[list[str]]


def model_tables(summary: dict[str, Any], sectors: str) -> list[Rows]:
    """`summary` is what `describe_model` gives, and `sectors` its sectors in words."""
    tables = [_facts(summary, sectors), _routers(summary["findings"]), _scores(summary)]
    return [rows for rows in tables if rows]


def _facts(summary: dict[str, Any], sectors: str) -> Rows:
    training, bounds = summary["training"], summary["bounds"]
    duration = timedelta(seconds=round(training["seconds"]))
    facts = {
        "model": summary["id"],
        "map": summary["map"],
        "frame": summary["frame"],
        "area": bounds and "x {0:.1f} to {2:.1f} m, y {1:.1f} to {3:.1f} m".format(*bounds),
        "routers": ", ".join(summary["routers"]),
        "sectors": sectors,
        "learnt from": f"{training['sweeps']:,} {'simulated ' * summary['simulated']}sweeps "
        f"over {duration}{', after an earlier model' * training['continued']}",
        "trained with": _options(summary["kind"], training),
        "answers": "are checked against the sweeps"
        if summary["referee"]
        else "are not checked against the sweeps, since it is too old; train it again",
    }
    return [[name, text] for name, text in (facts | _findings(summary["findings"])).items() if text]


def _options(kind: str, training: dict[str, Any]) -> str:
    """Those that differ from the defaults, and had an effect."""
    model = kind + " --recipe paper" * (training["recipe"] == "paper")
    words = [f"--model {kind}"]
    for option in fields(Options):
        value = training.get(option.name, option.default)
        if value != option.default and model in TAKEN_ONLY_BY.get(option.name, [model]):
            words.append(f"--{option.name}" + ("" if value is True else f" {value}"))
    return " ".join(words)


def _findings(found: dict[str, Any]) -> dict[str, str]:
    """A finding that has no wording here is shown as it is."""
    found = {key: value for key, value in found.items() if key != "routers"}
    facts = {}
    if found.pop("interrupted", False):
        facts["training"] = "was interrupted"
    if "follows_route" in found:
        facts["motion"] = "repeats a route" if found.pop("follows_route") else "free"
    if antenna := found.pop("antenna", None):
        facts["antenna"] = "{forwards:z.2f} m forwards and {left:z.2f} m left of the pose".format(
            **antenna
        )
    if changes := found.pop("changes", None):
        facts["last adaptation"] = "; ".join(changes)
    for key, value in found.items():
        name, _, unit = key.rpartition("_") if key.endswith(("_m", "_s")) else (key, "", "")
        facts[name.replace("_", " ")] = f"{value} {unit}".strip()
    return facts


def _routers(findings: dict[str, Any]) -> Rows:
    rows = [
        [name, *(f"{place[key]:.2f}" for key in ("x", "y", "uncertainty"))]
        for name, place in findings.get("routers", {}).items()
    ]
    return rows and [["router", "x m", "y m", "uncertainty m"], *rows]


def _scores(summary: dict[str, Any]) -> Rows:
    header, *rows = score_table({("", how): each for how, each in summary["scores"].items()})
    return rows and [["on validation data", *header[2:]], *(row[1:] for row in rows)]
