"""Wall time and peak memory of each model's training, with default settings."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import BEAMTRACK, measure

DRIVE = "lab -o run.beam --seconds 7200 --routers 3 --route roam --rate 1.5 --seed 4"


def main() -> None:
    with TemporaryDirectory() as scratch:
        measure([*BEAMTRACK, *DRIVE.split()], Path(scratch))
        print("| `train --model` | 2 h, 3 routers |\n|---|---|")
        for kind in ("ddnd", "tracker", "label-free", "knn"):
            command = [*BEAMTRACK, "train", "run.beam", "-o", kind, "--model", kind]
            print(f"| `{kind}` | {measure(command, Path(scratch))} |", flush=True)


if __name__ == "__main__":
    main()
