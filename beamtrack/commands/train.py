from math import inf, nan
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from beamtrack.commands.options import End, Start

PAPER = "With --recipe paper: "


def train(
    recordings: Annotated[list[Path], Argument(metavar="RUN.beam...", help="Aligned recordings.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    model: Annotated[
        str, Option(help="ddnd, tracker, label-free, rnn-delta, rnn-decay, knn, svr or fcnn.")
    ] = "ddnd",
    recipe: Annotated[
        Literal["default", "paper"], Option(help="`paper` is DDND as published.")
    ] = "default",
    anchors: Annotated[
        Path | None, Option(help="points.csv: known positions, for --model label-free.")
    ] = None,
    router_at: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=X,Y", help="A router's known place, for --model label-free. Repeat it."
        ),
    ] = None,
    without_router: Annotated[
        list[str] | None, Option(metavar="NAME", help="Leave this router out. May be repeated.")
    ] = None,
    station: Annotated[str | None, Option(help="Learn from this station only.")] = None,
    start: Start = 0.0,
    end: End = inf,
    start_from: Annotated[Path | None, Option(help="A ddnd model to continue from.")] = None,
    effort: Annotated[float, Option(help="Scales the number of training steps.")] = 1.0,
    seed: Annotated[int, Option(min=0, max=2**31, help="The same seed gives the same model.")] = 0,
    device: Annotated[str, Option(help="Where torch trains: cpu or cuda.")] = "cpu",
    window: Annotated[
        float | None, Option(min=1, max=30, help=PAPER + "seconds in a window.  [default: 8]")
    ] = None,
    supervision: Annotated[
        Literal["dense", "regular"] | None,
        Option(help=PAPER + "poses at 10 Hz, or only at sweeps.  [default: dense]"),
    ] = None,
    kl: Annotated[bool, Option("--kl", help=PAPER + "the loss with the KL term.")] = False,
    task: Annotated[
        Literal["estimation", "extrapolation"] | None,
        Option(help=PAPER + "this window, or the next.  [default: estimation]"),
    ] = None,
    solver: Annotated[
        Literal["fixed", "dopri5"],
        Option(help=PAPER + "fixed steps, or torchdiffeq's adaptive solver, which is slower."),
    ] = "fixed",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing model.")] = False,
) -> None:
    """Train a model on recordings."""
    from beamtrack.terminal import print_notes, print_table, progress_bar
    from beamtrack_collector.curating.excerpts import excerpts
    from beamtrack_collector.files import require_replaceable
    from beamtrack_collector.tables.poses import read_points
    from beamtrack_inference.core.kinds import Options
    from beamtrack_inference.core.model import load_model
    from beamtrack_inference.scoring.scores import score_table
    from beamtrack_inference.training import fitting

    require_replaceable(output, "model", overwrite=overwrite)
    model = model.lower()
    points = read_points(anchors) if anchors else None
    options = Options(
        model,
        recipe,
        seed,
        effort,
        device,
        window,
        supervision,
        kl,
        task,
        points,
        solver=solver,
        router_at=_places(router_at) if router_at else None,
    )
    earlier = load_model(start_from) if start_from else None
    with excerpts(recordings, start, end) as cuts, progress_bar(f"training {model}") as progress:
        trained, notes = fitting.train(
            cuts.paths,
            options,
            progress,
            start_from=earlier,
            station=station,
            without_routers=without_router or (),
        )
    trained.save(output, overwrite=overwrite)
    print_notes(map(cuts.renamed, notes))
    card = trained.card
    if card.findings.get("interrupted"):
        print("Training was interrupted; these are the best weights up to then.")
    if card.scores:
        print(f"Errors on the validation part{' (simulated)' if card.simulated else ''}:")
        print_table(score_table({(model, how): score for how, score in card.scores.items()}))
    print(f"Wrote {output}: {trained.id}, in the frame {card.frame!r}")


def _places(texts: list[str]) -> dict[str, tuple[float, float]]:
    places = {}
    for text in texts:
        name, _, place = (part.strip() for part in text.rpartition("="))
        try:
            x, y = map(float, place.strip("()").split(","))
        except ValueError:
            x = y = nan
        if not (name and abs(x) + abs(y) < inf) or name in places:
            problem = "names a router twice" if name in places else "is not like ap1=0.4,2.6"
            raise BadParameter(f"{text!r} {problem}", param_hint="--router-at")
        places[name] = x, y
    return places
