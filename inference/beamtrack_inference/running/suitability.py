"""Reasons to refuse a recording for a model, and notes on what the model will ignore."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import Sweeps, sector_ranges
from beamtrack_inference.core.observations import Inputs

MAX_UNKNOWN_SHARE = 0.5
LISTED_RANGES = 12


def check_map(known: str | None, recording: Recording) -> None:
    name = recording.metadata.get("map")
    if name and known and name != known:
        raise BeamtrackError(
            f"{recording.path}: was recorded on the map {name!r}, but the model knows {known!r}"
        )


def check_inputs(inputs: Inputs, sweeps: Sweeps, source: str) -> list[str]:
    """Refuse sweeps that the model mostly cannot read; otherwise say what it will ignore."""
    notes = []
    if poor := np.count_nonzero(~sweeps.well_dated):
        if poor == len(sweeps):
            raise BeamtrackError(f"{source}: no sweep is dated to within 0.2 s")
        notes.append(f"{source}: ignored {poor} sweeps that are dated worse than 0.2 s")
    foreign = inputs.channels_of(sweeps) < 0
    if foreign.any():
        theirs = _list_channels(Inputs.heard_in([sweeps[foreign]]))
        if foreign.mean() > MAX_UNKNOWN_SHARE:
            raise BeamtrackError(
                f"{source}: {foreign.mean():.0%} of the sweeps come from routers that the model "
                f"does not know ({theirs}); it knows {_list_channels(inputs)}"
            )
        notes.append(f"{source}: ignored {foreign.sum()} sweeps of unknown routers ({theirs})")
    heard = np.count_nonzero(~np.isnan(sweeps.snr), axis=0)
    unknown = ~np.isin(sweeps.sectors, inputs.sectors) & (heard > 0)
    if unknown.any():
        share = heard[unknown].sum() / heard.sum()
        named = list_sectors(sweeps.sectors[unknown])
        what = f"{unknown.sum()} unknown sectors ({named}), {share:.1%} of the SNRs"
        if share > MAX_UNKNOWN_SHARE:
            raise BeamtrackError(f"{source}: has {what}; the model learnt another codebook")
        notes.append(f"{source}: ignored {what}")
    return notes


def list_sectors(numbers: Iterable[int]) -> str:
    """As "0-30, 61", and cut short if there are many."""
    ranges = list(islice(sector_ranges(numbers), LISTED_RANGES + 1))
    return ", ".join(ranges[:LISTED_RANGES]) + ", ..." * (len(ranges) > LISTED_RANGES)


def _list_channels(inputs: Inputs) -> str:
    sides = {0: " as initiator", 1: " as responder"}
    return ", ".join(
        router + (" sending" if sender == "router" else "") + sides.get(direction, "")
        for router, direction, sender in inputs.channels
    )
