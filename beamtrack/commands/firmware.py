import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer, confirm

from beamtrack_api.errors import BeamtrackError

if TYPE_CHECKING:
    from beamtrack_collector.routers.site import Router

app = Typer(help="Inspect, patch, install and restore the radio's firmware.", no_args_is_help=True)

ImageFile = Annotated[Path, Argument(metavar="FILE", help="A wil6210.fw.")]
SiteFile = Annotated[Path, Argument(metavar="SITE.toml")]
Names = Annotated[
    list[str] | None, Option("--router", metavar="NAME", help="Only this router; may be repeated.")
]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]


@app.command()
def inspect(file: ImageFile) -> None:
    """Show an image's version, records and CRC, and whether it is patched."""
    from beamtrack_collector.firmware.image import read_image, require_intact
    from beamtrack_collector.firmware.patch import describe

    image = read_image(file)
    print(*describe(image), sep="\n")
    require_intact(file, image)


@app.command()
def patch(
    stock: Annotated[Path, Argument(metavar="STOCK", help="The stock wil6210.fw 5.2.0.18.")],
    output: Annotated[Path, Option("--output", "-o", help="The patched image to write.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output.")] = False,
) -> None:
    """Make the stock image log the SNR of each sector-sweep frame."""
    from beamtrack_collector.firmware.patch import patch_file

    image = patch_file(stock, output, overwrite=overwrite)
    print(f"Wrote {output}, sha256 {image.sha256}")
    print("This patch has never run on a radio, so `firmware install` needs --untried for it.")


@app.command()
def install(
    site: SiteFile,
    file: ImageFile,
    names: Names = None,
    untried: Annotated[
        bool, Option("--untried", help="Accept beamtrack's patch, which has never run on a radio.")
    ] = False,
    trial_seconds: Annotated[
        int, Option(min=2, max=3600, help="The router rolls back unless it measures by then.")
    ] = 60,
    yes: Yes = False,
) -> None:
    """Install a patched image on a site's routers. Each keeps it only if it then measures."""
    from beamtrack_collector.firmware import install as installing
    from beamtrack_collector.routers.site import load_site

    image = installing.read_installable(file, untried=untried)
    _change(
        load_site(site).chosen(names or []),
        None if yes else f"Install {file}",
        lambda router, tell: installing.install(router, image, trial_seconds, tell),
    )


@app.command()
def restore(site: SiteFile, names: Names = None, yes: Yes = False) -> None:
    """Put back the firmware that each router had before the first install."""
    from beamtrack_collector.firmware import install as installing
    from beamtrack_collector.routers.site import load_site

    routers = load_site(site).chosen(names or [])
    _change(routers, None if yes else "Restore the original firmware", installing.restore)


def _change(
    routers: list["Router"],
    question: str | None,
    action: Callable[["Router", Callable[[str], None]], None],
) -> None:
    """One router at a time, so that a link never loses both ends. Stops at a failure."""
    listed = ", ".join(f"{router.name} ({router.address})" for router in routers)
    if question and not confirm(f"{question} on {listed}? Their 60 GHz links will drop."):
        raise BeamtrackError("nothing was changed")
    for done, router in enumerate(routers, 1):
        try:
            action(router, partial(print, f"{router.name}:", flush=True))
        except BeamtrackError as error:
            if rest := ", ".join(other.name for other in routers[done:]):
                print(f"Left as they were: {rest}. Choose them with --router.", file=sys.stderr)
            raise BeamtrackError(f"{router.name}: {error}") from error
