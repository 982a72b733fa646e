from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beamtrack_api.errors import BeamtrackError

if TYPE_CHECKING:
    from beamtrack_collector.routers.doctor import Check


def doctor(
    site: Annotated[Path, typer.Argument(metavar="SITE.toml", show_default=False)],
    seconds: Annotated[float, typer.Option(help="How long to listen for sweeps.")] = 3,
) -> None:
    """Check a site's routers, and give the fix for each failure."""
    from beamtrack_collector.routers.doctor import examine
    from beamtrack_collector.routers.site import load_site

    loaded = load_site(site)
    typer.echo(f"Logging in, then listening for {seconds:g} s", err=True)
    show_checks(examine(loaded, seconds))


def show_checks(results: dict[str, list["Check"]], excused: str = "") -> bool:
    """Raises if a check failed, other than the `excused` one. Returns whether that one did."""
    colours = {"ok": "green", "warning": "yellow", "failed": "red"}
    for router, checks in results.items():
        typer.secho(router, bold=True)
        for name, verdict, text in checks:
            typer.echo(f"  {typer.style(f'{verdict:8}', colours[verdict])}{name:12}{text}")
    failed = {
        router: {check.name for check in checks if check.verdict == "failed"}
        for router, checks in results.items()
    }
    if unready := [router for router, names in failed.items() if names - {excused}]:
        raise BeamtrackError(f"not ready: {', '.join(unready)}; each fix is given above")
    return any(failed.values())
