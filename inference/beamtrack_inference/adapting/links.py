"""A tracker taken apart by router, and put together again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from beamtrack_inference.core.observations import Channel, Inputs
from beamtrack_inference.field.interface import Field
from beamtrack_inference.field.parts import joined, part_of
from beamtrack_inference.field.rays import Rays
from beamtrack_inference.models.tracker.runtime import Tracker


@dataclass(frozen=True, eq=False)
class Link:
    """One router's channels, and a field of those alone."""

    channels: tuple[Channel, ...]
    field: Field

    @property
    def name(self) -> str:
        return self.channels[0].router

    @property
    def rays(self) -> Rays:
        assert isinstance(self.field, Rays)
        return self.field

    def named(self, name: str) -> Self:
        return replace(self, channels=tuple(each._replace(router=name) for each in self.channels))


def links_of(tracker: Tracker) -> list[Link]:
    """In the order of the channels, which `with_links` keeps."""
    channels, links = tracker.setup.inputs.channels, []
    for name in dict.fromkeys(channel.router for channel in channels):
        own = np.flatnonzero([channel.router == name for channel in channels])
        links.append(Link(tuple(channels[row] for row in own), part_of(tracker.setup.field, own)))
    return links


def with_links(tracker: Tracker, links: Sequence[Link]) -> Tracker:
    inputs = Inputs(tracker.setup.inputs.sectors, sum((link.channels for link in links), ()))
    field = joined([link.field for link in links])
    return replace(tracker, setup=replace(tracker.setup, inputs=inputs, field=field))
