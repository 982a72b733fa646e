"""Names for finished runs, which change with anything that could change a result."""

from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import joblib

import beamtrack_collector
import beamtrack_inference

LIBRARIES = ("cvxpy", "numpy", "onnxruntime", "scikit-learn", "scipy", "torch", "torchdiffeq")


def run_key(label: str, *inputs: object) -> str:
    """`label`, then a digest of the inputs' whole contents and of the code."""
    return f"{label}-{joblib.hash((inputs, code_digest()))[:12]}"


def source_files() -> list[Path]:
    """All of inference but the service, and the collector's records and recordings."""
    inference = Path(beamtrack_inference.__file__).parent
    collector = Path(beamtrack_collector.__file__).parent
    own = set(inference.rglob("*.py")) - set(inference.glob("service/**/*.py"))
    return [
        *sorted(own),
        *sorted(collector.glob("*.py")),
        *sorted(collector.glob("recording/*.py")),
    ]


@cache
def code_digest() -> str:
    """Of the source files and of the numerical libraries' versions."""
    versions = {
        name: [found.version for found in distributions(name=name)][:1] for name in LIBRARIES
    }
    return str(joblib.hash(([path.read_bytes() for path in source_files()], versions)))
