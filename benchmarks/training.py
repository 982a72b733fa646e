"""Commands with default settings, beside release 0.1.0, which is taken from the git history. Both
train on half an hour of roaming under three routers, and follow ten more minutes. A ratio is
today's time over the release's. The release has no referee, and its models are less accurate.
"""

import os
import subprocess
from pathlib import Path
from shutil import unpack_archive
from tempfile import TemporaryDirectory

from benchmarks.commands import BEAMTRACK, measure
from benchmarks.pages import ROOT, table

RELEASE = "df200c3"
ROOM = "--routers 3 --route roam --rate 1.5"
DRIVES = [
    f"lab -o run.beam --seconds 1800 --seed 4 {ROOM}",
    f"lab -o later.beam --seconds 600 --seed 5 {ROOM}",
]
COMPILE = "train later.beam -o first --effort 0.001"
COMMANDS = {
    "`train --model tracker`": "train run.beam -o {}-tracker --model tracker",
    "`predict`, tracker": "predict {}-tracker later.beam -o track.csv",
    "`train --model label-free`": "train run.beam -o {}-free --model label-free",
    "`train`": "train run.beam -o {}-ddnd",
    "`predict`, ddnd": "predict {}-ddnd later.beam -o track.csv",
}


def checked_out(folder: Path) -> dict[str, str]:
    """The environment in which Python finds the release first."""
    subprocess.run(["git", "archive", "-o", folder / "old.tar", RELEASE], cwd=ROOT, check=True)
    unpack_archive(folder / "old.tar", folder / "old", filter="data")
    packages = (str(folder / "old" / part) for part in ("", "collector", "inference"))
    return os.environ | {"PYTHONPATH": os.pathsep.join(packages)}


def main() -> None:
    rows = []
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        release = checked_out(folder)
        for line in DRIVES:  # in the format that both can read
            measure([*BEAMTRACK, *line.split()], folder, release)
        measure([*BEAMTRACK, *COMPILE.split()], folder)
        for title, line in COMMANDS.items():
            old = measure([*BEAMTRACK, *line.format("old").split()], folder, release)
            new = measure([*BEAMTRACK, *line.format("new").split()], folder)
            ratios = f"{new.wall / old.wall:.2f}", f"{new.cpu / old.cpu:.2f}"
            rows.append([title, str(old), str(new), *ratios])
    print(table(["Command", "0.1.0", "Today", "Ratio, wall time", "Ratio, CPU time"], rows))


if __name__ == "__main__":
    main()
