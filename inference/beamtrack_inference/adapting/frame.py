"""Tell the routers that moved from those that hold the frame, and notice a frame that slides."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Floats, Poses, wrap_angle
from beamtrack_inference.adapting.drive import Drive
from beamtrack_inference.adapting.links import Link
from beamtrack_inference.field.moves import LEAST_RADIANS, Move, Search, moved
from beamtrack_inference.field.parts import scores

SUSPECTS = 3
"""A moved router drags the track, so that others seem moved too. So many are tried."""
LEAST_GAIN = 0.3
"""Nats a sweep by which a move must explain a drive better."""
LEAST_SHIFT = 0.2
"""Metres. Without poses, the error of the other routers' track can feign a smaller one."""
MOST_GAIN = 6.0
"""What one sweep counts for between two tracks, since a filter is sometimes lost by bad luck."""
PROBE_METRES = 0.3
SLIDE_RADII = 0.3
"""Two tracks that lie further apart as wholes are not in one frame."""


def moves_at(drive: Drive, links: Sequence[Link]) -> dict[str, Move]:
    """The clear moves, if the drive's poses are right."""
    found = {link.name: _best_move(drive, link) for link in links}
    return {n: move for n, (move, gain) in found.items() if move.is_large and gain > LEAST_GAIN}


def _best_move(drive: Drive, link: Link) -> tuple[Move, float]:
    if not drive.can_judge(link):
        return Move(), 0.0
    search = Search(link.rays, drive.samples(link.channels))
    move = search.best()
    return move, search.gain(move)


def moves_without_poses(drive: Drive, links: Sequence[Link]) -> tuple[dict[str, Move], Drive]:
    """The clear moves, and the drive as the routers that stayed put track it.

    A suspect is located from the track of the others. Its move stands if the drive, tracked by all
    with that move made, is explained clearly better than without.
    """
    sound, moves, drive = list(links), {}, drive.tracked(links)
    while len(sound) > 1:
        best, least, unmoved = None, 2 * LEAST_GAIN / len(sound), drive.explained(sound)
        for suspect in _suspects(drive, sound):
            name, others = suspect.name, [link for link in sound if link is not suspect]
            tracked = drive.tracked(others)
            move = moves_at(tracked, [suspect]).get(name)
            if not move or not (abs(move.shift) > LEAST_SHIFT or abs(move.turn) > LEAST_RADIANS):
                continue
            if (gain := _gain(_explained(drive, sound, name, move), unmoved)) > least:
                best, least = (name, move, tracked, others), gain
        if best is None:
            break
        name, move, drive, others = best
        if len(others) == 1:  # whose track is rough
            move = _refined(drive, sound, name, move)
        moves[name], sound = move, others
    return moves, drive


def _suspects(drive: Drive, links: list[Link]) -> list[Link]:
    if len(links) <= SUSPECTS:
        return links
    return sorted(links, key=lambda link: -_best_move(drive.with_whole_track(), link)[1])[:SUSPECTS]


def _gain(scores: Floats, over: Floats) -> float:
    return float((scores - over).clip(-MOST_GAIN, MOST_GAIN).mean())


def carried(drive: Drive, links: Sequence[Link], moves: dict[str, Move]) -> list[Link]:
    return [
        replace(link, field=moved(link.rays, moves[link.name], drive.places))
        if link.name in moves
        else link
        for link in links
    ]


def _explained(drive: Drive, links: Sequence[Link], name: str, move: Move) -> Floats:
    links = carried(drive, links, {name: move})
    return drive.tracked(links).explained(links)


def _refined(drive: Drive, links: Sequence[Link], name: str, move: Move) -> Move:
    """A better shift, from tracking the drive with a step to each side of it."""
    middle, better = _explained(drive, links, name, move), move
    for step in (complex(PROBE_METRES), PROBE_METRES * 1j):
        ahead, behind = (
            _gain(_explained(drive, links, name, move.further(side * step, 0)), middle)
            for side in (1, -1)
        )
        # The top of the parabola, but at most halfway to a step.
        share = (ahead - behind) / max(-2 * (ahead + behind), 2 * abs(ahead - behind), 1e-9)
        better = better.further(share * step, 0)
    return better


def rigid_fit(drive: Drive, other: Drive) -> tuple[Drive, float]:
    """The drive's poses, turned and shifted as a whole onto the other's; and by how many metres."""
    ours, theirs = drive.beside(other)
    if not len(ours):
        return drive, 0.0
    centre, target = ours.mean(), theirs.mean()
    angle = np.angle(np.vdot(ours - centre, theirs - target))

    def onto(places: np.ndarray) -> np.ndarray:
        return np.asarray((places - centre) * np.exp(1j * angle) + target)

    runs = []
    for run in drive.runs:
        xy, yaw = onto(run.poses.xy @ [1, 1j]), wrap_angle(run.poses.yaw + angle)
        runs.append(run._replace(poses=Poses(run.poses.time, np.c_[xy.real, xy.imag], yaw)))
    return replace(drive, runs=runs), float(np.abs(onto(ours) - ours).mean())


def require_same_frame(
    drive: Drive, tracked: Drive, links: Sequence[Link], moves: dict[str, Move]
) -> None:
    """Refuse poses if shifting them all explains the sweeps better than moving routers does."""
    aligned, metres = rigid_fit(drive, tracked)
    if metres < SLIDE_RADII * drive.radius:
        return
    gain = 0.0
    for link in links:
        there, here = (scores(link.field, each.samples(link.channels)) for each in (aligned, drive))
        gain += there.mean() - here.mean()
        if move := moves.get(link.name):
            # With images that are free to go along, a move would be a shift of the whole room.
            gain -= Search(link.rays, drive.samples(link.channels)).gain(Move(*move[:2]))
    if gain > LEAST_GAIN * len(links):
        raise BeamtrackError(
            f"the poses lie {metres:.2f} m from where the sweeps put the robot, as a whole: they "
            "are not on the model's map; align the recording to that map, or pass --no-poses"
        )
