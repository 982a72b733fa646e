"""Which router of the model is behind each name that a drive heard."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from beamtrack_inference.adapting.drive import Drive
from beamtrack_inference.adapting.links import Link
from beamtrack_inference.field.fitting import information
from beamtrack_inference.field.grid import look_up
from beamtrack_inference.field.interface import FADING
from beamtrack_inference.field.radio_map import RadioMap
from beamtrack_inference.field.samples import Samples

COMPARED_SWEEPS = 80
SURELY_ITSELF, LEAST_LIKENESS, OWN_NAME = 0.7, 0.5, 0.25
"""Likenesses: one that needs no comparing, the least under another name, and what its own adds."""


def first_track(drive: Drive, links: Sequence[Link]) -> Drive:
    """By the routers that kept their names or, if none did, by the likeliest under a new one."""
    names = drive.routers
    if present := [link for link in links if link.name in names]:
        return drive.tracked(present)
    busiest = max(names, key=names.__getitem__)
    guesses = [link.named(busiest) for link in links]
    tracks = [(drive.tracked([guess]), guess) for guess in guesses]
    return max(tracks, key=lambda pair: pair[0].placed * likeness(pair[1], pair[0]))[0]


def renamed(links: Sequence[Link], drive: Drive) -> list[Link | None]:
    """Each under the name that it bears now. None if another has taken its name."""
    heard = drive.routers
    doubted = [
        index
        for index, link in enumerate(links)
        if link.name not in heard or likeness(link, drive) < SURELY_ITSELF
    ]
    taken = {link.name for index, link in enumerate(links) if index not in doubted}
    names = [name for name in heard if name not in taken]
    worth = np.zeros((len(doubted), len(names)))
    for row, column in np.ndindex(worth.shape):
        link, name = links[doubted[row]], names[column]
        alike = likeness(link.named(name), drive)
        worth[row, column] = (
            alike + OWN_NAME if name == link.name else alike * (alike > LEAST_LIKENESS)
        )
    pairs = zip(*linear_sum_assignment(worth, maximize=True), strict=True)
    now = {doubted[row]: names[column] for row, column in pairs if worth[row, column]}
    return [
        link.named(now[index]) if index in now else None if link.name in now.values() else link
        for index, link in enumerate(links)
    ]


def likeness(link: Link, drive: Drive) -> float:
    """How much the sweeps tell of their poses, as a share of what the field's own would."""
    if not drive.can_judge(link):
        return 0.0
    samples = drive.samples(link.channels).moving().thinned(COMPARED_SWEEPS)
    poses = np.ascontiguousarray(samples.pose.T)
    unfaded = np.zeros((FADING, len(samples)), np.float32)
    snr = link.field.draw(poses, samples.channel, unfaded, np.random.default_rng(0))
    drawn = replace(samples, snr=snr)[np.flatnonzero(np.isfinite(snr).any(axis=1))]
    at_best = information(link.field, drawn) if len(drawn) else 0.0
    return max(information(link.field, samples), 0) / max(at_best, 0.3)


def was_heard_at(link: Link, samples: Samples) -> bool:
    """Whether training heard the router at most of these places."""
    field, poses = link.field, np.ascontiguousarray(samples.pose.T)
    if isinstance(field, RadioMap):
        variances = field.variances[0]
        known = variances[look_up(field.cell_of, field.bounds, poses)] < 0.8 * variances[0]
    else:
        tables = link.rays.tables
        known = look_up(tables.novelty.min(axis=0), tables.bounds, poses) < 0.7
    return bool(known.mean() > 0.5)
