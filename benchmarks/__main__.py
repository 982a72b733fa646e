"""Runs the named benchmarks, or all of them, and rewrites their sections of docs/speed.md.

Each is a module that runs in a process of its own. Its docstring is its section's prose, and it
prints its tables.
"""

import ast
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.pages import ROOT, find, marked

SECTIONS = {
    "ddnd": "DDND beside other ODE solvers",
    "tracker": "The tracker",
    "label_free": "The label-free model",
    "training": "Training and prediction, beside 0.1.0",
    "service": "The service",
    "ros": "The ROS node",
    "routers": "Reading routers",
    "bags": "Reading bags",
    "lab": "The virtual lab, and captures",
    "commands": "Commands",
}
INTRODUCTION = """# Speed

`make bench` measures everything here and writes this page; `make bench ARGS=service` rewrites one
section. It needs `wrk` and a C++ compiler. All input is simulated, and numerical libraries are held
to one thread. Each ratio is measured within one run. Accuracy is in [results.md](results.md)."""
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"Python {platform.python_version()}, load average {os.getloadavg()[0]:.1f} at the start"
    )


def run(name: str) -> str:
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    env = os.environ | ONE_THREAD | {"PYTHONPATH": str(ROOT / "ros" / "beamtrack_ros")}
    return subprocess.check_output(command, cwd=ROOT, env=env, text=True)


def section(name: str, tables: str, measured_on: str) -> str:
    prose = ast.get_docstring(ast.parse((ROOT / "benchmarks" / f"{name}.py").read_bytes()))
    source = f"`make bench ARGS={name}`: {measured_on}."
    return marked(name, f"## {SECTIONS[name]}\n\n{prose}\n\n{tables.strip()}\n\n{source}")


def write(path: Path, name: str, text: str) -> None:
    """Replace one section, and keep the others as they are."""
    old = path.read_text(encoding="utf-8")
    parts = [text if each == name else find(old, each) for each in SECTIONS]
    path.write_text("\n\n".join([INTRODUCTION, *filter(None, parts)]) + "\n", encoding="utf-8")


def main(names: list[str], path: Path = ROOT / "docs" / "speed.md") -> None:
    if unknown := [name for name in names if name not in SECTIONS]:
        sys.exit(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    for name in names or SECTIONS:
        measured_on, tables = machine(), run(name)
        print(f"{name}\n\n{tables}", flush=True)
        write(path, name, section(name, tables, measured_on))


if __name__ == "__main__":
    main(sys.argv[1:])
