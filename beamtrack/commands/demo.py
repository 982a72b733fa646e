import signal
from contextlib import suppress
from math import inf
from typing import Annotated

from typer import Option


def demo(
    seconds: Annotated[
        float, Option(min=0, help="End after serving this long.", show_default=False)
    ] = inf,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    effort: Annotated[float, Option(help="How long to train; `train` takes 1.")] = 0.08,
) -> None:
    """Record, align, train and serve in a simulated lab. Needs no hardware."""
    from beamtrack.demo import run_demo

    # SIGINT too, since a shell starts a background job with it ignored.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        run_demo(seconds, port, effort)
