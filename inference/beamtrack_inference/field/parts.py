"""A field taken apart by router and put together again, and how well sweeps fit a part."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from beamtrack_collector.records import Floats, Integers
from beamtrack_inference.field.interface import Field, Sweep
from beamtrack_inference.field.radio_map import RadioMap
from beamtrack_inference.field.ray_fitting import Ends
from beamtrack_inference.field.rays import Rays
from beamtrack_inference.field.samples import Samples

BY_END = ("router_sends", "sources", "turns", "windows", "gains", "diffuse", "novelty")
BY_PATTERN = ("patterns", "diffuse_patterns", "unseen")
"""Of a field of rays. The first pattern is the station's, which every link keeps a copy of."""
BY_CHANNEL = ("means", "variances", "log_odds")
"""Of a radio map."""


def part_of(field: Field, channels: Integers) -> Field:
    """A field of one router's channels, numbered from 0."""
    if isinstance(field, RadioMap):
        return replace(field, **{name: getattr(field, name)[channels] for name in BY_CHANNEL})
    assert isinstance(field, Rays)
    tables, (ends, end_of) = field.tables, np.unique(field.end_of[channels], return_inverse=True)
    patterns = np.union1d(0, tables.pattern_of[ends])
    parts: dict[str, Any] = {name: getattr(tables, name)[ends] for name in BY_END}
    parts |= {name: getattr(tables, name)[patterns] for name in BY_PATTERN}
    pattern_of = np.searchsorted(patterns, tables.pattern_of[ends])
    return Rays(tables._replace(pattern_of=pattern_of, **parts), field.noise, end_of)


def joined(fields: Sequence[Field]) -> Field:
    parts: dict[str, Any]
    if isinstance(fields[0], RadioMap):
        parts = {name: np.concatenate([getattr(f, name) for f in fields]) for name in BY_CHANNEL}
        return replace(fields[0], **parts)
    rays = cast(Sequence[Rays], fields)
    tables = [each.tables for each in rays]
    parts = {name: np.concatenate([getattr(t, name) for t in tables]) for name in BY_END}
    for name in BY_PATTERN:
        own = [getattr(each, name)[1:] for each in tables]
        parts[name] = np.concatenate([getattr(tables[0], name)[:1], *own])
    parts["unseen"][0] = np.min([each.unseen[0] for each in tables], axis=0)
    parts["pattern_of"] = np.cumsum(parts["router_sends"]) * parts["router_sends"]
    firsts = np.cumsum([0, *(len(each.sources) for each in tables)])
    end_of = np.concatenate(
        [each.end_of + first for each, first in zip(rays, firsts, strict=False)]
    )
    return Rays(tables[0]._replace(**parts), rays[0].noise, end_of)


def scores(field: Field, samples: Samples) -> Floats:
    """(n,) The log likelihood of each sweep at its pose."""
    found = np.zeros(len(samples))
    if isinstance(field, Rays):
        for end in range(len(field.tables.sources)):
            own = field.end_of[samples.channel] == end
            found[own] = field.inspect(end, samples.pose[own].T, samples.snr[own]).score
        return found
    return fits(field, samples)[0]


def fits(field: Field, samples: Samples) -> tuple[Floats, Floats]:
    """(n,) each: the log likelihood, and the logarithm of the misfit, which is 0 as in training."""
    no_drift, found = np.zeros(samples.snr.shape[1], dtype=np.float32), np.zeros((2, len(samples)))
    for row, channel in enumerate(samples.channel.tolist()):
        fit = field.fit(samples.pose[row, :, None], Sweep(channel, samples.snr[row], no_drift))
        found[:, row] = fit.log_likelihood[0], np.log(fit.misfit[0])
    return found[0], found[1]


def ends_of(rays: Rays) -> Ends:
    """Of a field that has one router."""
    sends = rays.tables.router_sends
    return Ends([""], rays.end_of, np.zeros(len(sends), dtype=np.int64), sends)
