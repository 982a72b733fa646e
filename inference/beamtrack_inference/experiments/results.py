"""Tables over seeds, and the figure of latent trajectories."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

Row = Mapping[str, str | float]
"""One seed's results by column. Rows whose text columns are equal are averaged."""


def write_tables(rows: Sequence[Row], stem: Path, caption: str) -> str:
    """Write every row as CSV, and their means over seeds as Markdown. Gives that table."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    with stem.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(rows)
    columns.remove("seed")
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(v for v in row.values() if isinstance(v, str)), []).append(row)
    lines = [columns, ["---"] * len(columns)]
    lines += [
        [_cell([r[c] for r in group if c in r]) for c in columns] for group in groups.values()
    ]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    stem.with_suffix(".md").write_text(f"{caption}\n\n{table}", encoding="utf-8")
    return table


def _cell(values: Sequence[str | float]) -> str:
    """The mean, and with several seeds the standard deviation."""
    if not values or isinstance(values[0], str):
        return str(values[0]) if values else ""
    numbers = np.array(values, dtype=np.float64)
    size = abs(float(numbers.mean()))
    digits = 2 if size >= 0.1 or not size > 0 else 1 - int(np.floor(np.log10(size)))
    spread = f" ± {numbers.std(ddof=1):.{digits}f}" if len(numbers) > 1 else ""
    return f"{numbers.mean():.{digits}f}{spread}"


def latent_figure(path: Path) -> Figure:
    """Above, each window's track; below, its first three latent dimensions."""
    with np.load(path) as arrays:
        windows = list(arrays.values())
    figure = Figure(figsize=(4 * max(len(windows), 1), 7), layout="constrained")
    for place, window in enumerate(windows, 1):
        floor = figure.add_subplot(2, len(windows), place, xlabel="x (m)", ylabel="y (m)")
        floor.plot(*window[:, :2].T, color="black", label="truth")
        floor.plot(*window[:, 2:4].T, ".", markersize=3, label="estimate")
        floor.set_aspect("equal", adjustable="datalim")
        floor.legend()
        space = figure.add_subplot(2, len(windows), len(windows) + place, projection="3d")
        space.plot(*window[:, 4:].T)
        space.set(xlabel="z1", ylabel="z2", zlabel="z3")
    return figure
