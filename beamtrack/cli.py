"""The `beamtrack` command: gathers the subcommands and turns known errors into one line."""

import signal
import sys
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from beamtrack.commands import (
    adapt,
    align,
    collect,
    curate,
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
    setup,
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
    setup.setup,
    doctor.doctor,
    collect.collect,
    poses.poses,
    align.align,
    info.info,
    curate.cut,
    curate.merge,
    export.export,
    train.train,
    adapt.adapt,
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


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"beamtrack {version('beamtrack')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the release and exit.")
    ] = False,
) -> None:
    pass


class Terminated(SystemExit):
    """Unwinds a command as Ctrl-C does, so that it leaves no scratch files."""


def _terminate(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    raise Terminated(number)


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(number, _terminate)
    try:
        app()
    except Terminated as stop:
        signal.raise_signal(stop.args[0])  # the exit status that systemd and shells expect
    except BeamtrackError as error:
        sys.exit(f"beamtrack: {error}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"beamtrack: {cause}")
