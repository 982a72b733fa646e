"""Draws a recording's route, its coverage and its SNRs over time."""

from dataclasses import dataclass
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogFormatter

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_own_output, whole_file
from beamtrack_collector.overview.summary import link_chunks
from beamtrack_collector.overview.text import DIRECTIONS
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import POSE_RATE, Floats, Poses

CREATOR = "beamtrack info --plot"
TIME_BINS = 900
MIN_BIN_SECONDS = 2
CELLS = 40
"""Along the longer side of the floor."""
MIN_CELL_METRES = 0.05
MAX_LINKS = 8
MAX_ROUTE_POINTS = 40_000


@dataclass
class _BinnedSnr:
    """One link's SNRs, summed in bins of time."""

    sums: Floats
    counts: Floats


def plot(
    recording: Recording,
    path: Path,
    station: str | None = None,
    progress: Progress = lambda share, note: None,
    *,
    overwrite: bool = False,
) -> None:
    """The file's ending chooses its format: .png, .svg or .pdf."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BeamtrackError(f"{path}: end the plot's name in .png, .svg or .pdf")
    require_own_output(path, CREATOR.encode(), overwrite=overwrite)
    stations = recording.stations
    if station or not stations:
        stations = [recording.station(station)]
    routes = {name: _thinned(recording.poses(name)) for name in stations}
    routes = {name: route for name, route in routes.items() if len(route)}
    start, end = recording.span or (0.0, 0.0)
    duration, sectors = max(end - start, 1.0), np.array(recording.sectors)
    edges = _cell_edges(list(routes.values()))
    coverage = np.zeros((len(edges[0]) - 1, len(edges[1]) - 1))
    binned: dict[str, _BinnedSnr] = {}
    bins, left_out = int(np.clip(duration / MIN_BIN_SECONDS, 1, TIME_BINS)), set()
    for link, poses in link_chunks(recording, station, progress):
        places = poses.at(link.time[link.well_dated]).xy
        coverage += np.histogram2d(places[:, 0], places[:, 1], edges)[0]
        ends = link.station[0], link.router[0]
        sender, receiver = ends if link.sender[0] == "station" else ends[::-1]
        title = f"{sender} at {receiver} {DIRECTIONS.get(link.direction[0], '')}"
        if title not in binned and len(binned) == MAX_LINKS:
            left_out.add(title)
            continue
        link_snr = binned.setdefault(title, _BinnedSnr(*np.zeros((2, bins, len(sectors)))))
        time_bin = np.minimum((link.time - start) / duration * bins, bins - 1).astype(int)
        used, firsts = np.unique(time_bin, return_index=True)
        snr = link.snr_of(sectors)
        link_snr.sums[used] += np.add.reduceat(np.nan_to_num(snr), firsts)
        link_snr.counts[used] += np.add.reduceat(np.isfinite(snr), firsts, dtype=np.int64)

    with mpl.rc_context({"text.parse_math": False}), whole_file(path, overwrite=True) as scratch:
        heights = [4.5 if routes else 0.4, 0.6 + 1.5 * len(binned)]
        figure = Figure((12, sum(heights)), layout="constrained")
        top, bottom = figure.subfigures(2, squeeze=False, height_ratios=heights)[:, 0]
        simulated = " (simulated)" if recording.metadata.get("origin") == "simulated" else ""
        top.suptitle(f"{recording.path.name}{simulated}{'' if routes else ': no poses'}")
        if routes:
            _draw_route_and_coverage(top, routes, edges, coverage)
        _draw_snr(bottom, binned, sectors, duration)
        if left_out:
            bottom.suptitle(f"{len(left_out)} more links are not drawn: choose a --station")
        figure.savefig(scratch, dpi=110, metadata={"Creator": CREATOR})


def _thinned(poses: Poses) -> Floats:
    """(n, 2) Some of the positions, and NaN at each hole so that no line is drawn across it."""
    stride = len(poses) // MAX_ROUTE_POINTS + 1
    holes = np.flatnonzero(np.diff(poses.time[::stride]) > (stride + 0.5) / POSE_RATE)
    return np.insert(poses.xy[::stride], holes + 1, np.nan, axis=0)


def _cell_edges(routes: list[Floats]) -> list[Floats]:
    points = np.concatenate(routes or [np.zeros((1, 2))])
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    cell = max((high - low).max() / CELLS, MIN_CELL_METRES)
    return [np.arange(a - cell, b + 2 * cell, cell) for a, b in zip(low, high, strict=True)]


def _draw_route_and_coverage(
    figure: SubFigure, routes: dict[str, Floats], edges: list[Floats], coverage: Floats
) -> None:
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    lines = [left.plot(*route.T, linewidth=0.6)[0] for route in routes.values()]
    left.legend(lines, list(routes), fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    norm = LogNorm(1, max(coverage.max(), 10))
    cells = right.pcolormesh(*edges, np.ma.masked_equal(coverage.T, 0), norm=norm)
    label = f"sweeps in a cell of {edges[0][1] - edges[0][0]:.2f} m"
    figure.colorbar(cells, label=label, format=LogFormatter())
    left.set(title="Route", xlabel="x (m)", ylabel="y (m)", aspect="equal")
    right.set(title="Coverage", xlabel="x (m)", aspect="equal")


def _draw_snr(
    figure: SubFigure, binned: dict[str, _BinnedSnr], sectors: Floats, duration: float
) -> None:
    means = {
        title: np.ma.masked_where(
            link_snr.counts == 0, link_snr.sums / np.maximum(link_snr.counts, 1)
        ).T
        for title, link_snr in sorted(binned.items())
    }
    heard = np.concatenate([mean.compressed() for mean in means.values()])
    low, high = np.percentile(heard if len(heard) else 0.0, (1, 99))
    unit, seconds = ("hours", 3600) if duration > 4 * 3600 else ("minutes", 60)
    rows = figure.subplots(len(means), sharex=True, squeeze=False)[:, 0]
    ticks = np.unique(np.linspace(0, len(sectors) - 1, 5).round().astype(int))
    extent = (0, duration / seconds, -0.5, len(sectors) - 0.5)
    for axes, (title, mean) in zip(rows, means.items(), strict=True):
        image = axes.imshow(
            mean,
            vmin=low,
            vmax=high,
            extent=extent,
            aspect="auto",
            origin="lower",
            interpolation="nearest",
        )
        axes.set_title(title, loc="left", fontsize="medium")
        axes.set(ylabel="sector", yticks=ticks, yticklabels=sectors[ticks])
    rows[-1].set_xlabel(f"{unit} from the first sweep")
    figure.colorbar(
        image, ax=rows, label="SNR (dB); white is not heard", aspect=10 * len(rows), pad=0.01
    )
