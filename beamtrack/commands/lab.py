import signal
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from beamtrack_api.errors import BeamtrackError

if TYPE_CHECKING:
    from beamtrack_collector.lab.live import VirtualLab
    from beamtrack_collector.lab.simulation import Drive


def lab(
    site: Annotated[Path, Option(help="The site file to write for the routers.")] = Path(
        "lab.toml"
    ),
    seconds: Annotated[float | None, Option(help="The length of the drive.")] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Serve nothing: write --seconds of recording at once."),
    ] = None,
    bag: Annotated[
        Path | None,
        Option(help="The robots' bag, a .mcap file. With -o, the poses then go only there."),
    ] = None,
    routers: Annotated[int, Option(help="How many routers, up to 64.")] = 1,
    stations: Annotated[int, Option(help="How many robots, up to 8.")] = 1,
    route: Annotated[
        Literal["loop", "reversed", "roam", "awkward"],
        Option(
            help="Laps; laps the other way; random goals; or those with parking, spins and "
            "reversing.",
            case_sensitive=False,
        ),
    ] = "loop",
    rate: Annotated[float, Option(help="Sweeps a second, per router and station.")] = 3.0,
    seed: Annotated[int | None, Option(help="Repeat a drive; by default each is new.")] = None,
    room_seed: Annotated[int, Option(help="Another value is another room.")] = 0,
    furnished: Annotated[
        bool, Option("--furnished", help="A larger room in 3D, with furniture and people.")
    ] = False,
    both_ends: Annotated[
        bool, Option("--both-ends", help="Also the routers' sweeps, as the robots hear them.")
    ] = False,
    day: Annotated[int, Option(help="Another day has other gains, chairs and people.")] = 0,
    fault: Annotated[
        list[str] | None,
        Option(
            metavar="KIND:NAME[=VALUE][@FROM[-UNTIL]]",
            help="Repeatable, with times in seconds into the drive. Of a router: moved:ap1=METRES, "
            "turned:ap1=DEGREES, replaced:ap1, silent:ap1, renamed:ap1=NAME, swapped:ap1=ap2. "
            "Of a robot: parked:robot1, carried:robot1=METRES@FROM. Of its odometry: "
            "jump:robot1=METRES@FROM, restart:robot1@FROM, frozen:robot1, slip:robot1=FACTOR, "
            "unit:robot1=cm|mm|deg.",
        ),
    ] = None,
    start: Annotated[
        str | None,
        Option(metavar="TIME", help="With -o: Unix seconds, or ISO 8601 (UTC if it has no zone)."),
    ] = None,
    dialect: Annotated[
        Literal["v5", "v5-beacon", "v4"], Option(help="The dump's format.", case_sensitive=False)
    ] = "v5",
    scans: Annotated[bool, Option("--scans", help="Put laser scans in the bag.")] = False,
    clock_offset: Annotated[float, Option(help="Seconds that the bag's clock is ahead.")] = 0.0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files.")] = False,
) -> None:
    """Run virtual routers and robots, or simulate a recording."""
    from beamtrack.terminal import progress_bar
    from beamtrack_collector.lab.bag import check_bag, write_bag
    from beamtrack_collector.lab.live import VirtualLab
    from beamtrack_collector.lab.offline import write_recording
    from beamtrack_collector.lab.simulation import Drive, DriveOptions

    options = DriveOptions(
        seed=time.time_ns() // 1000 % 10**6 if seed is None else seed,
        room_seed=room_seed,
        routers=routers,
        stations=stations,
        route=route,
        rate=rate,
        furnished=furnished,
        both_ends=both_ends,
        day=day,
        faults=fault or [],
    )
    if start is not None:
        options["start"] = _unix_time(start)
    drive = Drive(**options)
    if seconds is not None:
        drive.check_length(seconds)
    if output is None:
        _check_servable(drive, start)
        bag = bag or site.with_name(time.strftime("robot-%Y%m%d-%H%M%S.mcap"))
    if bag == (output or site):
        raise BeamtrackError(f"{bag}: is named twice; give the bag a file of its own")
    if bag:
        check_bag(bag, drive.start if output else time.time(), clock_offset, overwrite=overwrite)
    if output is None:
        with VirtualLab(dialect=dialect, **options) as virtual:
            virtual.write_site(site, overwrite=overwrite)
            _serve(virtual, site, seconds or inf)
        drive, seconds = virtual.drive, virtual.elapsed
    elif seconds is None:
        raise BeamtrackError(f"{output}: say how long the recording is, with --seconds")
    else:
        with progress_bar("Simulating") as report:
            write_recording(
                output, seconds, poses=not bag, overwrite=overwrite, report=report, **options
            )
        print(f"Wrote {output}: {seconds:g} s, simulated with --seed {drive.seed}")
    if bag:
        with progress_bar("Writing the bag") as report:
            write_bag(
                bag,
                drive,
                seconds,
                scans=scans,
                clock_offset=clock_offset,
                overwrite=overwrite,
                report=report,
            )
        print(f"Wrote {bag}: the poses, for `beamtrack align`")


def _unix_time(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise BeamtrackError(
            f"--start is {text!r}; give Unix seconds, or a time such as 2026-03-01T14:05Z"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _check_servable(drive: "Drive", start: str | None) -> None:
    if start is not None:
        raise BeamtrackError("--start needs -o, since a lab that is served starts now")
    for fault in drive.faults:
        if fault.kind == "renamed":
            fault.refuse("it needs -o, since the site file names the routers that are served")


def _serve(virtual: "VirtualLab", site: Path, seconds: float) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        print(f"Serving {', '.join(virtual.routers)}, simulated with --seed {virtual.drive.seed}")
        print(f"In another terminal: beamtrack collect {site} -o run.beam")
        print("Ctrl-C ends the drive and writes the bag.")
        sys.stdout.flush()
        while (left := seconds - virtual.elapsed) > 0:
            time.sleep(min(left, 60))
