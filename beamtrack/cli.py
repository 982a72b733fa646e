"""The `beamtrack` command: gathers the subcommands and turns known errors into one line."""

import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand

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
from beamtrack_api.errors import BeamtrackError


class EachOptionOnce(TyperCommand):
    """Refuses a repeated option, of which the parser would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and not option.multiple:
                names = " or ".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"{names} is given {times} times, and only one can count; give it once")
        return super().parse_args(ctx, args)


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
for group in (app, imports.app, firmware.app):
    for registered in group.registered_commands:
        registered.cls = EachOptionOnce


def main() -> None:
    try:
        app()
    except BeamtrackError as error:
        sys.exit(f"beamtrack: {error}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"beamtrack: {cause}")
