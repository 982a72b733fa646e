"""Sweeps as a model sees them: its own sectors, and a number for each router and direction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from beamtrack_collector.records import UNKNOWN_DIRECTION, Floats, Integers, Rows, Singles, Sweeps


@dataclass(frozen=True, slots=True, eq=False)
class Observations:
    """n usable sweeps of one station, ordered by time and then by channel."""

    time: Floats
    arrival: Floats
    channel: Integers
    """(n,) Index into `Inputs.channels`."""
    snr: Singles
    """(n, sectors) In dB; NaN where missed. Every row has a heard sector."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The rows of one or more parts, in the order given."""
        return cls(
            np.concatenate([part.time for part in parts]),
            np.concatenate([part.arrival for part in parts]),
            np.concatenate([part.channel for part in parts]),
            np.concatenate([part.snr for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(self.time[rows], self.arrival[rows], self.channel[rows], self.snr[rows])

    def between(self, start: float, end: float) -> Self:
        """The sweeps from `start` to `end`, both included."""
        return self[np.searchsorted(self.time, start) : np.searchsorted(self.time, end, "right")]


@dataclass(frozen=True)
class Inputs:
    """The sectors and channels (a router and a direction) that a model was trained on."""

    sectors: tuple[int, ...]
    channels: tuple[tuple[str, int], ...]

    @classmethod
    def heard_in(cls, parts: Sequence[Sweeps]) -> Self:
        sectors: set[int] = set()
        channels: set[tuple[str, int]] = set()
        for part in parts:
            sweeps = part[part.well_dated & ~np.isnan(part.snr).all(axis=1)]
            sectors.update(sweeps.sectors[~np.isnan(sweeps.snr).all(axis=0)].tolist())
            channels.update(zip(sweeps.router, sweeps.direction.tolist(), strict=True))
        return cls(tuple(sorted(sectors)), tuple(sorted(channels)))

    @cached_property
    def _channel_of(self) -> dict[tuple[str, int], int]:
        """Tables may lack the direction: it then matches where that leaves no doubt."""
        lookup = {channel: index for index, channel in enumerate(self.channels)}
        routers = [router for router, _ in self.channels]
        for index, (router, direction) in enumerate(self.channels):
            if routers.count(router) == 1:
                others = (0, 1) if direction == UNKNOWN_DIRECTION else (UNKNOWN_DIRECTION,)
                lookup |= {(router, other): index for other in others}
        return lookup

    @cached_property
    def _sectors(self) -> Integers:
        return np.array(self.sectors, dtype=np.int64)

    def channels_of(self, sweeps: Sweeps) -> Integers:
        """(n,) Each sweep's channel, or -1 where the model does not know it."""
        links = zip(sweeps.router, sweeps.direction.tolist(), strict=True)
        return np.array([self._channel_of.get(link, -1) for link in links], dtype=np.int64)

    def observe(self, sweeps: Sweeps) -> Observations:
        """Keep the well-dated sweeps of known channels in which a known sector was heard."""
        channel, snr = self.channels_of(sweeps), sweeps.snr_of(self._sectors)
        rows = np.flatnonzero(sweeps.well_dated & (channel >= 0) & ~np.isnan(snr).all(axis=1))
        rows = rows[np.lexsort((channel[rows], sweeps.time[rows]))]
        return Observations(sweeps.time[rows], sweeps.arrival[rows], channel[rows], snr[rows])
