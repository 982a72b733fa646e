"""One stretch of some recordings, for commands that take `--start` and `--end`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.curating.cutting import Part, cut


@dataclass(frozen=True)
class Excerpts:
    paths: list[Path]
    originals: list[Path]

    def renamed(self, text: str) -> str:
        """With the names that the user knows."""
        for path, original in zip(self.paths, self.originals, strict=True):
            text = text.replace(str(path), str(original))
        return text


@contextmanager
def excerpts(paths: Sequence[Path], start: float, end: float) -> Iterator[Excerpts]:
    """Temporary cuts. Nothing that reads them can see beyond the stretch."""
    originals = list({path.resolve(): path for path in paths}.values())
    if (start, end) == (0, inf):
        yield Excerpts(originals, originals)
        return
    with TemporaryDirectory() as folder:
        copies = [Path(folder, str(number), path.name) for number, path in enumerate(originals)]
        for original, copy in zip(originals, copies, strict=True):
            copy.parent.mkdir()
            cut(original, copy, Part([(start, end)]))
        cuts = Excerpts(copies, originals)
        try:
            yield cuts
        except BeamtrackError as error:
            raise BeamtrackError(cuts.renamed(str(error))) from error
