"""Find what changed in a room, and mend the tracker's field."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import degrees

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.progress import Progress
from beamtrack_inference.adapting import frame, mending, naming
from beamtrack_inference.adapting.drive import Drive
from beamtrack_inference.adapting.links import Link
from beamtrack_inference.field.interface import Field
from beamtrack_inference.field.moves import LEAST_METRES, LEAST_RADIANS, Move, place_of
from beamtrack_inference.field.parts import fits, scores
from beamtrack_inference.field.radio_map import RadioMap
from beamtrack_inference.field.rays import DECIBEL, Rays
from beamtrack_inference.field.samples import Samples

BLOCK_SECONDS, HELD_OUT_EVERY = 8.0, 4
"""Every so manyth block of a drive judges what the others teach."""
LEAST_GAIN, ERRORS = 0.1, 2.0
"""A change must gain so many nats a held-out sweep, and so many standard errors."""
LEAST_PLACED, MOST_MISFIT = 0.5, np.log(3.0)
NOTABLE_DB = 1.0
LOST_SHARE, WORSE, WORSE_RADII = 0.05, 1.1, 0.04
"""Allowed for luck: less of the drive tracked, and a factor and a term on the error."""


@dataclass
class Mending:
    """One adaptation in progress."""

    drive: Drive
    mender: mending.Mender
    progress: Progress
    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    """The name that each router had, by the one that it bears now; none for a new router."""
    placed_anew: set[str] = field(default_factory=set)

    def run(self, old: Sequence[Link]) -> list[Link]:
        labelled, beams = self.drive.placed > LEAST_PLACED, isinstance(old[0].field, Rays)
        self.progress(0, "following the drive")
        before = naming.first_track(self.drive, old)
        self.drive = self.drive if labelled else before
        links = self._recognised(old, labelled=labelled)
        if [link.name for link in links] != [link.name for link in old]:
            before = self.drive.tracked(links)
            self.drive = self.drive if labelled else before
        heard = self.drive if labelled else before.with_whole_track()
        judged = list(filter(heard.can_judge, links))
        if not judged:
            raise BeamtrackError("no router that the model knows was heard enough while driving")
        self.progress(0.2, "looking for routers that moved")
        moves: dict[str, Move] = {}
        if beams:
            # Gains that have drifted would blur the search.
            judged = self._retuned(judged)[0]
            if labelled:
                moves = frame.moves_at(self.drive, judged)
            elif len(judged) > 1:
                moves, self.drive = frame.moves_without_poses(self.drive, judged)
        if labelled:
            frame.require_same_frame(self.drive, before, judged, moves)
        if self.drive.placed < LEAST_PLACED:
            raise _unfit()
        links = self._carried(links, moves, labelled=labelled)
        anchored = self.drive
        links = self._mended(links, moves, alone=beams and not labelled and len(judged) == 1)
        links += self._added(links)
        if self.changes:
            self.progress(0.9, "checking the result")
            _require_no_worse(anchored, before, self.drive.tracked(links), labelled=labelled)
        return links

    def _recognised(self, old: Sequence[Link], *, labelled: bool) -> list[Link]:
        links, heard, places = [], self.drive.routers, self.drive.samples(self.drive.channels)
        if not len(places):
            raise _unfit()
        for was, link in zip(old, naming.renamed(old, self.drive), strict=True):
            if link is None or (link.name not in heard and naming.was_heard_at(link, places)):
                self.changes.append(f"{was.name} is gone")
                continue
            if link.name != was.name:
                self.changes.append(f"{was.name} is now called {link.name}")
            links.append(link)
            self.names[link.name] = was.name
        if not links:
            raise _unfit()
        kept, new = ({link.name for link in links} & heard.keys()), heard.keys() - self.names.keys()
        if not labelled and len(kept) == 1 and new and len(links) < len(old):
            raise BeamtrackError(
                f"either {min(new)} is a new router, or it has a new name and {min(kept)} was "
                "moved; only a recording that has poses can tell"
            )
        return links

    def _carried(self, links: list[Link], moves: dict[str, Move], *, labelled: bool) -> list[Link]:
        links = frame.carried(self.drive, links, moves)
        if moves and not labelled:
            self.drive = self.drive.tracked(links)
        if isinstance(links[0].field, Rays):
            tuned, decibels = self._retuned(links)
            if self._gains(links, tuned):
                self.changes.append(f"the sectors' gains differ by {decibels:.1f} dB RMS")
                return self._retuned(links, whole=True)[0]
        return links

    def _retuned(self, links: Sequence[Link], *, whole: bool = False) -> tuple[list[Link], float]:
        """With each sender's sectors as strong as they are now; and the change's RMS in dB."""
        every = [self.drive.samples(link.channels) for link in links]
        parts = [samples if whole else samples[~_held_out(samples)] for samples in every]
        rays = mending.retuned([link.rays for link in links], parts)
        ratios = [
            np.log(new.tables.patterns / link.rays.tables.patterns)[:, 0, 0]
            for new, link in zip(rays, links, strict=True)
        ]
        tuned = [replace(link, field=new) for link, new in zip(links, rays, strict=True)]
        return tuned, float(DECIBEL * np.concatenate(ratios).std(axis=1).max())

    def _mended(self, links: Sequence[Link], moves: dict[str, Move], *, alone: bool) -> list[Link]:
        mended = []
        for done, link in enumerate(links):
            self.progress(0.4 + 0.4 * done / len(links), f"mending {link.name}")
            if link.name in moves:
                link = self._relocated(link, moves[link.name])
            elif self.drive.can_judge(link):
                link = self._refurnished(link, alone=alone)
            else:
                self.notes.append(f"{link.name} was heard too seldom to judge, and stays as it was")
            mended.append(link)
        return mended

    def _refurnished(self, link: Link, *, alone: bool) -> Link:
        """`alone` if nothing but this router says where the robot was."""
        samples = self.drive.samples(link.channels)
        mend: Callable[[Samples], Field]
        if isinstance(link.field, RadioMap):
            mend, what = partial(mending.redrawn, link.field, radius=self.drive.radius), "levels"
        else:
            mend, what = partial(self.mender.refurnished, link.rays), "shadows and reflections"
        tried = replace(link, field=mend(samples[~_held_out(samples)]))
        better = self._gains([link], [tried])
        self._require_fit(tried if better and not alone else link)
        if better and alone:
            self.notes.append(
                f"{link.name} has other {what}, or was moved. One router alone cannot tell which, "
                "so they stay as they were; adapt on a recording that has poses"
            )
        if alone or not better:
            return link
        change = f"{link.name} has other {what}"
        if isinstance(link.field, Rays):
            decibels = mending.louder(link.rays, samples)[1]
            change += f", and {decibels:+.1f} dB of gain" * (abs(decibels) > NOTABLE_DB)
        self.changes.append(change)
        return replace(link, field=mend(samples))

    def _relocated(self, link: Link, move: Move) -> Link:
        new = self._settled(link, link.rays.tables.gains.shape[1] - 1)
        shift = place_of(new.rays) - place_of(link.rays) + move.shift
        what = [f"moved by {abs(shift):.2f} m to {self._place(new)}"] * (
            abs(move.shift) > LEAST_METRES
        )
        what += [f"turned by {degrees(move.turn):+.0f} degrees"] * (abs(move.turn) > LEAST_RADIANS)
        self.changes.append(f"{link.name} was {' and '.join(what)}")
        return new

    def _added(self, links: Sequence[Link]) -> list[Link]:
        added = []
        for name in sorted(self.drive.routers.keys() - {link.name for link in links}):
            channels = tuple(each for each in self.drive.channels if each.router == name)
            link = Link(channels, links[0].field)
            if isinstance(link.field, RadioMap):
                self.notes.append(f"{name} is new, and left out: only `train` adds to this field")
            elif not self.drive.can_judge(link):
                self.notes.append(f"{name} is new, but was heard too seldom, and is left out")
            else:
                self.progress(0.8, f"learning {name}")
                guess = self.mender.first_guess(channels, link.rays, self.drive.samples(channels))
                images = link.rays.tables.gains.shape[1] - 1
                added.append(self._settled(replace(link, field=guess), images))
                self.changes.append(f"{name} is new, at {self._place(added[-1])}")
        return added

    def _settled(self, link: Link, images: int) -> Link:
        samples = self.drive.samples(link.channels)
        rays = self.mender.settled(link.rays, samples[~_held_out(samples)], images)
        self._require_fit(replace(link, field=rays))
        self.placed_anew.add(link.name)
        return replace(link, field=self.mender.finished(rays, samples))

    def _place(self, link: Link) -> str:
        place = place_of(link.rays) + complex(*self.drive.tracker.origin)
        return f"({place.real:.2f}, {place.imag:.2f})"

    def _gains(self, old: Sequence[Link], new: Sequence[Link]) -> bool:
        """Whether the held-out sweeps clearly prefer the new. Those of a block count as one."""
        gains, blocks = [], []
        for was, now in zip(old, new, strict=True):
            samples = self.drive.samples(was.channels)
            samples = samples[_held_out(samples)]
            gains.append(scores(now.field, samples) - scores(was.field, samples))
            blocks.append(samples.time // BLOCK_SECONDS)
        gain, block = np.concatenate(gains), np.concatenate(blocks).astype(int)
        error = np.linalg.norm(np.bincount(block, gain - gain.mean())) if len(gain) else np.inf
        return bool(gain.sum() > max(LEAST_GAIN * len(gain), ERRORS * error))

    def _require_fit(self, link: Link) -> None:
        samples = self.drive.samples(link.channels)
        misfit = fits(link.field, samples[_held_out(samples)])[1]
        if len(misfit) and misfit.mean() > MOST_MISFIT:
            raise BeamtrackError(
                f"{link.name} does not fit held-out sweeps even when mended; if it changed during "
                "the drive, pass --start, and otherwise drive for longer or train anew"
            )


def _held_out(samples: Samples) -> np.ndarray:
    return np.asarray(samples.time // BLOCK_SECONDS % HELD_OUT_EVERY == 1)


def _unfit() -> BeamtrackError:
    return BeamtrackError(
        "the model cannot follow most of this drive: it is another room, or too much has changed; "
        "adapt on a recording that has poses, or train anew"
    )


def _require_no_worse(anchored: Drive, before: Drive, after: Drive, *, labelled: bool) -> None:
    """`anchored` has the reference poses, or else the track that the mending learnt from."""
    worse = None
    if after.placed < before.placed - LOST_SHARE:
        worse = (
            f"be sure of {after.placed:.0%} of the drive, and the old one is of {before.placed:.0%}"
        )
    elif not labelled and (slide := frame.rigid_fit(anchored, after)[1]) > (
        frame.SLIDE_RADII * anchored.radius
    ):
        worse = f"shift the frame by {slide:.2f} m"
    elif labelled and before.placed > LEAST_PLACED:
        old, new = (np.abs(np.subtract(*anchored.beside(each))).mean() for each in (before, after))
        if new > WORSE * old + WORSE_RADII * anchored.radius:
            worse = f"be {new:.2f} m wrong, and the old one is {old:.2f} m"
    if worse:
        raise BeamtrackError(f"the adapted model would {worse}; drive for longer, or train anew")
