from math import inf
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beamtrack.commands.options import End, Start


def adapt(
    model: Annotated[Path, Argument(metavar="MODEL", help="A tracker, ddnd or label-free model.")],
    recordings: Annotated[
        list[Path], Argument(metavar="RUN.beam...", help="A few minutes of the room as it is now.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    start: Start = 0.0,
    end: End = inf,
    no_poses: Annotated[
        bool, Option("--no-poses", help="Do without the recordings' poses.")
    ] = False,
    effort: Annotated[float, Option(help="Scales the number of steps.")] = 1.0,
    seed: Annotated[int, Option(min=0, max=2**31, help="The same seed gives the same model.")] = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing model.")] = False,
) -> None:
    """Mend a model after its room has changed."""
    from beamtrack.terminal import print_notes, progress_bar
    from beamtrack_collector.curating.excerpts import excerpts
    from beamtrack_collector.files import require_replaceable
    from beamtrack_inference.adapting import models
    from beamtrack_inference.core.model import load_model

    require_replaceable(output, "model", overwrite=overwrite)
    old = load_model(model)
    with excerpts(recordings, start, end) as cuts, progress_bar("adapting") as progress:
        new, changes, notes = models.adapt(
            old, cuts.paths, progress, poses=not no_poses, effort=effort, seed=seed
        )
    new.save(output, overwrite=overwrite)
    print_notes(map(cuts.renamed, notes))
    print("\n".join(changes) or "Nothing was changed, so the model is the same.")
    print(f"Wrote {output}: {new.id}, in the frame {new.card.frame!r}")
