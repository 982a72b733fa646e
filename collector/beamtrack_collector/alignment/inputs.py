"""Which station gets which poses and odometry of a bag or a table."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.bags.reading import is_bag, read_bag
from beamtrack_collector.bags.sources import Source, Sources
from beamtrack_collector.holes import MAX_GAP
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording
from beamtrack_collector.resampling import Motion, Trajectory
from beamtrack_collector.rests import odometry_with_rests, poses_with_rests
from beamtrack_collector.tables.importing import table_rows
from beamtrack_collector.tables.poses import AS_WRITTEN, Layout
from beamtrack_collector.up_axis import Up


@dataclass(frozen=True)
class Drive:
    station: str
    poses: Motion
    odometry: Motion | None
    notes: tuple[str, ...] = ()
    labels: bool = True
    """If not, `poses` is the odometry too, and is stored only as that."""


def drives(
    recording: Recording,
    inputs: Sequence[Path],
    source: str | None,
    odometry: str | None,
    station: str | None,
    layout: Layout,
    progress: Progress,
) -> Iterator[Drive]:
    """`odometry` is "none", a source in the bag, or the path of a table beside a table of poses."""
    if station or not recording.stations:
        recording.station(station)
    if source == "none":
        yield _odometry_alone(recording, inputs, odometry, station, layout, progress)
        return
    if all(map(is_bag, inputs)):
        if layout.columns:
            raise BeamtrackError(f"{inputs[0]}: is a bag, which has no --columns; use --source")
        sources = Sources(read_bag(inputs, lambda share: progress(share, "reading the bag")))
        for name, chosen in _assign(recording, sources, source, station).items():
            yield _bag_drive(name, sources, chosen, odometry, layout.up)
        return
    table = next(path for path in inputs if not is_bag(path))
    if len(inputs) > 1 or source:
        raise BeamtrackError(
            f"{table}: is taken for a table, which comes alone and without --source; "
            "a bag is a folder or ends in .bag, .db3 or .mcap"
        )
    for name, samples in table_rows(recording, table, "poses", station, layout):
        wheels = None
        if odometry not in (None, "none"):
            [(_, rows)] = table_rows(recording, Path(odometry), "odometry", name, AS_WRITTEN)
            wheels = Motion.from_samples(rows, odometry)
        yield Drive(name, Motion.from_samples(samples, str(table)), wheels)


def _odometry_alone(
    recording: Recording,
    inputs: Sequence[Path],
    odometry: str | None,
    station: str | None,
    layout: Layout,
    progress: Progress,
) -> Drive:
    name = recording.station(station)
    if all(map(is_bag, inputs)) and odometry != "none":
        sources = Sources(read_bag(inputs, lambda share: progress(share, "reading the bag")))
        wheels = sources.motion(sources.named(odometry or "/odom"), layout.up)
    elif len(inputs) == 1 and not odometry:
        [(_, rows)] = table_rows(recording, inputs[0], "odometry", name, layout)
        wheels = Motion.from_samples(rows, str(inputs[0]))
    else:
        raise BeamtrackError("--source none takes a bag with odometry, or one table of odometry")
    return Drive(name, wheels, wheels, labels=False)


def _assign(
    recording: Recording, sources: Sources, source: str | None, station: str | None
) -> dict[str, Source]:
    if not (source or station) and len(recording.stations) > 1:
        robots = {each.robot for each in sources.in_map()}
        if named := [name for name in recording.stations if name in robots]:
            return {name: sources.choose(station=name) for name in named}
    name = recording.station(station)
    chosen = sources.choose(source, name)
    if not source and chosen.robot != name and chosen.robot in recording.stations:
        raise BeamtrackError(
            f"{recording.path}: the bag's only robot is {chosen.robot}, not {name}; "
            f"if it did carry {name}, pass --source {chosen.name}"
        )
    return {name: chosen}


def _bag_drive(
    station: str, sources: Sources, chosen: Source, odometry: str | None, up: Up | None
) -> Drive:
    poses = sources.motion(chosen, up)
    if odometry == "none":
        return Drive(station, poses, None)
    if odometry:
        return Drive(station, poses, sources.motion(sources.named(odometry)))
    if not (wheels := sources.odometry(chosen)):
        return Drive(station, poses, None, ("no odometry found; name it with --odometry",))
    try:
        return Drive(station, poses, sources.motion(wheels))
    except BeamtrackError as error:
        return Drive(station, poses, None, (f"odometry left out: {error}",))


def bag_trajectory(sources: Sources, chosen: Source, up: Up | None) -> Trajectory:
    """A source's poses by their own stamps, with the rests that the bag's odometry shows."""
    trajectory = sources.motion(chosen, up).resampled()
    if trajectory.pauses and (wheels := sources.odometry(chosen)):
        with suppress(BeamtrackError):  # without usable odometry, the gaps stay unlabelled
            odometry = odometry_with_rests(sources.motion(wheels).resampled())
            trajectory = poses_with_rests(trajectory, odometry.poses)
    if not len(trajectory.poses):
        raise BeamtrackError(f"{chosen.name}: its poses are all over {MAX_GAP:g} s apart")
    return trajectory
