from pathlib import Path
from typing import Annotated

import typer


def keys(folder: Annotated[Path, typer.Argument(help="A new folder.", show_default=False)]) -> None:
    """Make the token and keys for addresses beyond loopback."""
    from beamtrack_collector.stream.keys import make_keys

    make_keys(folder)
    typer.echo(
        f"Wrote keys to {folder}. Pass --keys {folder} to collect, replay and serve.\n"
        "  collect, replay  need publisher.key_secret and subscriber.key; --labels also token\n"
        "  serve            needs subscriber.key_secret, publisher.key and token\n"
        "  robots           need only token"
    )
