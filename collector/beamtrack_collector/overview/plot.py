"""Draws the routes and the coverage of recordings, and one recording's SNRs over time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure, SubFigure

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_own_output, whole_file
from beamtrack_collector.overview.coverage import Coverage
from beamtrack_collector.overview.floor_plot import (
    MapImage,
    cell_for,
    draw_routes_and_coverage,
    routes_of,
)
from beamtrack_collector.overview.summary import link_chunks
from beamtrack_collector.overview.text import DIRECTIONS
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import Floats, Sweeps

CREATOR = "beamtrack info --plot"
TIME_BINS = 900
MIN_BIN_SECONDS = 2
MAX_LINKS = 8
MAX_TITLE_LENGTH = 120


@dataclass
class _BinnedSnr:
    """One link's SNRs, summed in bins of time."""

    sums: Floats
    counts: Floats


class _SnrOverTime:
    def __init__(self, recording: Recording) -> None:
        self._start, end = recording.span or (0.0, 0.0)
        self.duration, self.sectors = max(end - self._start, 1.0), np.array(recording.sectors)
        self._bins = int(np.clip(self.duration / MIN_BIN_SECONDS, 1, TIME_BINS))
        self.links: dict[str, _BinnedSnr] = {}
        self.left_out: set[str] = set()

    def add(self, link: Sweeps) -> None:
        ends, bins = (link.station[0], link.router[0]), self._bins
        sender, receiver = ends if link.sender[0] == "station" else ends[::-1]
        title = f"{sender} at {receiver} {DIRECTIONS.get(link.direction[0], '')}"
        if title not in self.links and len(self.links) == MAX_LINKS:
            self.left_out.add(title)
            return
        binned = self.links.setdefault(title, _BinnedSnr(*np.zeros((2, bins, len(self.sectors)))))
        time_bin = np.minimum((link.time - self._start) / self.duration * bins, bins - 1)
        used, firsts = np.unique(time_bin.astype(int), return_index=True)
        snr = link.snr_of(self.sectors)
        binned.sums[used] += np.add.reduceat(np.nan_to_num(snr), firsts)
        binned.counts[used] += np.add.reduceat(np.isfinite(snr), firsts, dtype=np.int64)


def plot(
    recordings: Sequence[Recording],
    path: Path,
    station: str | None = None,
    progress: Progress = lambda share, note: None,
    *,
    floor: MapImage | None = None,
    overwrite: bool = False,
) -> None:
    """The file's ending chooses its format: .png, .svg or .pdf. Only one recording gets SNRs."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BeamtrackError(f"{path}: end the plot's name in .png, .svg or .pdf")
    require_own_output(path, CREATOR.encode(), overwrite=overwrite)
    routes = routes_of(recordings, station)
    coverage = Coverage(cell_for(routes))
    snr = _SnrOverTime(recordings[0]) if len(recordings) == 1 else None
    for recording in recordings:
        for link, poses in link_chunks(recording, station, progress):
            coverage.add(poses.at(link.time[link.well_dated]))
            if snr:
                snr.add(link)

    names = [
        each.path.name + (" (simulated)" if each.metadata.get("origin") == "simulated" else "")
        for each in recordings
    ]
    with mpl.rc_context({"text.parse_math": False}), whole_file(path, overwrite=True) as scratch:
        heights = [6.2 if routes else 0.4, *([0.6 + 1.5 * len(snr.links)] if snr else [])]
        figure = Figure((12, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        title = shorten(", ".join(names), MAX_TITLE_LENGTH, placeholder=" ...")
        parts[0].suptitle(title + ("" if routes else ": no poses"))
        if routes:
            draw_routes_and_coverage(parts[0], routes, coverage, floor)
        if snr:
            _draw_snr(parts[1], snr.links, snr.sectors, snr.duration)
            if snr.left_out:
                more = len(snr.left_out)
                parts[1].suptitle(f"{more} more links are not drawn: choose a --station")
        figure.savefig(scratch, dpi=110, metadata={"Creator": CREATOR})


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
