"""Sweeps as a model sees them: its own sectors, and a number for each channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import PlainSerializer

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


class Channel(NamedTuple):
    """Sweeps whose SNRs compare with each other."""

    router: str
    direction: int
    sender: str = "station"


def _as_stored(channel: Channel) -> tuple[str | int, ...]:
    """Without the default sender. A model's id is a digest of its card, and must not change."""
    return channel[:2] if channel.sender == "station" else tuple(channel)


@dataclass(frozen=True)
class Inputs:
    """The sectors and channels that a model was trained on."""

    sectors: tuple[int, ...]
    channels: tuple[Annotated[Channel, PlainSerializer(_as_stored)], ...]

    @classmethod
    def heard_in(cls, parts: Sequence[Sweeps]) -> Self:
        sectors: set[int] = set()
        channels: set[tuple[str, int, str]] = set()
        for part in parts:
            sweeps = part[part.well_dated & ~np.isnan(part.snr).all(axis=1)]
            sectors.update(sweeps.sectors[~np.isnan(sweeps.snr).all(axis=0)].tolist())
            channels.update(sweeps.channels())
        return cls(tuple(sorted(sectors)), tuple(map(Channel._make, sorted(channels))))

    @cached_property
    def routers(self) -> list[str]:
        """Their names, sorted."""
        return sorted({channel.router for channel in self.channels})

    @cached_property
    def router_of(self) -> list[int]:
        """For each channel, its index into `routers`."""
        return [self.routers.index(channel.router) for channel in self.channels]

    @cached_property
    def _channel_of(self) -> dict[tuple[str, int, str], int]:
        """Tables may lack the direction: it then matches where that leaves no doubt."""
        lookup: dict[tuple[str, int, str], int] = {c: n for n, c in enumerate(self.channels)}
        ends = [(channel.router, channel.sender) for channel in self.channels]
        for index, (router, direction, sender) in enumerate(self.channels):
            if ends.count((router, sender)) == 1:
                others = (0, 1) if direction == UNKNOWN_DIRECTION else (UNKNOWN_DIRECTION,)
                lookup |= {(router, other, sender): index for other in others}
        return lookup

    @cached_property
    def _sectors(self) -> Integers:
        return np.array(self.sectors, dtype=np.int64)

    def channels_of(self, sweeps: Sweeps) -> Integers:
        """(n,) Each sweep's channel, or -1 where the model does not know it."""
        return np.array([self._channel_of.get(each, -1) for each in sweeps.channels()], np.int64)

    def observe(self, sweeps: Sweeps) -> Observations:
        """Keep the well-dated sweeps of known channels in which a known sector was heard."""
        channel, snr = self.channels_of(sweeps), sweeps.snr_of(self._sectors)
        rows = np.flatnonzero(sweeps.well_dated & (channel >= 0) & ~np.isnan(snr).all(axis=1))
        rows = rows[np.lexsort((channel[rows], sweeps.time[rows]))]
        return Observations(sweeps.time[rows], sweeps.arrival[rows], channel[rows], snr[rows])
