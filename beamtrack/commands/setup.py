from pathlib import Path
from typing import Annotated

from typer import Argument, Option, confirm

from beamtrack.commands.doctor import show_checks
from beamtrack.commands.firmware import Names, Yes
from beamtrack_api.errors import BeamtrackError


def setup(
    site: Annotated[Path, Argument(metavar="SITE.toml", show_default=False)],
    names: Names = None,
    at: Annotated[
        str | None, Option(metavar="ADDRESS", help="Where that one router is on a cable for now.")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Take the link down, and remove all.")] = False,
    yes: Yes = False,
) -> None:
    """Bring up the 60 GHz link, now and after every reboot. Shows the changes and asks first."""
    from beamtrack_collector.routers.doctor import examine
    from beamtrack_collector.routers.site import load_site
    from beamtrack_collector.setup.changes import apply, plan, wait_for_stations

    loaded = load_site(site)
    changes = plan(loaded, names or [], at, undo=undo)
    for change in changes:
        print(change.router.name, *change.description, sep="\n  ")
    changes = [change for change in changes if change.script]
    if changes and not (yes or confirm("Make these changes?")):
        raise BeamtrackError("nothing was changed")
    for change in changes:
        apply(change)
        print(f"{change.router.name}: done", flush=True)
    if undo:
        return
    if names and {*names} != {router.name for router in loaded.routers}:
        print(f"Next: `beamtrack setup {site}` sets up the other routers, and checks the link.")
        return
    print("Waiting for the stations, then checking the link", flush=True)
    wait_for_stations(loaded)
    results = examine(loaded)
    # The firmware comes second, since its trial needs the link.
    if show_checks(results, excused="firmware"):
        print(f"The link is up. Next: `beamtrack firmware install {site} FILE`.")
