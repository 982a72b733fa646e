from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beamtrack.commands.options import ReplaceAny, UpAxis
from beamtrack_api.errors import BeamtrackError

SourceName = Annotated[
    str | None,
    Option(
        "--source",
        metavar="SOURCE",
        help="Two TF frames, as map:base_link, or a topic, as /amcl_pose. "
        "By default, the bag's source in the map frame.",
    ),
]


def poses(
    bag: Annotated[list[Path], Argument(metavar="BAG...", help="A ROS bag, or its splits.")],
    output: Annotated[Path, Option("--output", "-o", help="The poses.csv to write.")],
    source: SourceName = None,
    up: UpAxis = None,
    overwrite: ReplaceAny = False,
) -> None:
    """Write a bag's poses at 10 Hz, by header stamp."""
    from beamtrack.terminal import progress_bar
    from beamtrack_collector.alignment.inputs import bag_trajectory
    from beamtrack_collector.bags.reading import is_bag, read_bag
    from beamtrack_collector.bags.sources import Sources
    from beamtrack_collector.files import require_own_output
    from beamtrack_collector.tables.poses import POSES_MARK, write_poses

    require_own_output(output, POSES_MARK, overwrite=overwrite)
    if is_bag(output):
        raise BeamtrackError(f"{output}: is named like a bag; end the table's name in .csv")
    with progress_bar("reading") as progress:
        sources = Sources(read_bag(bag, lambda share: progress(share, "")))
    chosen = sources.choose(source)
    trajectory = bag_trajectory(sources, chosen, up)
    write_poses(output, trajectory.poses)
    print(f"Wrote {output} from {chosen.name}: {trajectory}")
