"""The `beamtrack` command: gathers the subcommands and turns known errors into one line."""

import sys

import typer

from beamtrack.commands import (
    align,
    collect,
    demo,
    doctor,
    evaluate,
    experiment,
    export,
    firmware,
    imports,
    info,
    keys,
    lab,
    poses,
    predict,
    replay,
    serve,
    train,
)
from beamtrack_collector.errors import BeamtrackError

app = typer.Typer(
    help="Tell a robot where it is from 60 GHz Wi-Fi.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    lab.lab,
    doctor.doctor,
    collect.collect,
    poses.poses,
    align.align,
    info.info,
    export.export,
    train.train,
    predict.predict,
    evaluate.evaluate,
    experiment.experiment,
    serve.serve,
    replay.replay,
    keys.keys,
):
    app.command()(command)
app.add_typer(imports.app, name="import")
app.add_typer(firmware.app, name="firmware")


def main() -> None:
    try:
        app()
    except BeamtrackError as error:
        sys.exit(f"beamtrack: {error}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"beamtrack: {cause}")
