from pathlib import Path
from typing import Annotated

import typer

from beamtrack_api.errors import BeamtrackError


def doctor(
    site: Annotated[Path, typer.Argument(metavar="SITE.toml", show_default=False)],
    seconds: Annotated[float, typer.Option(help="How long to listen for sweeps.")] = 3,
) -> None:
    """Check a site's routers, and give the fix for each failure."""
    from beamtrack_collector.routers.doctor import examine
    from beamtrack_collector.routers.site import load_site

    loaded = load_site(site)
    typer.echo(f"Logging in, then listening for {seconds:g} s", err=True)
    results = examine(loaded, seconds)
    colours = {"ok": "green", "warning": "yellow", "failed": "red"}
    for router, checks in results.items():
        typer.secho(router, bold=True)
        for name, verdict, text in checks:
            typer.echo(f"  {typer.style(f'{verdict:8}', colours[verdict])}{name:12}{text}")
    failed = [name for name in results if any(c.verdict == "failed" for c in results[name])]
    if failed:
        raise BeamtrackError(f"not ready: {', '.join(failed)}; each fix is given above")
