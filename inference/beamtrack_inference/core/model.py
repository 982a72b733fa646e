"""A trained model and its file: safetensors arrays and a JSON card, so loading runs no code."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file, stored_kind, whole_file
from beamtrack_inference.core.estimator import Estimator, Weights
from beamtrack_inference.core.familiarity import Familiarity
from beamtrack_inference.core.kinds import kind_named
from beamtrack_inference.core.observations import Inputs

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 30
SHAPES, CHANNELS, WEIGHTS = "familiarity/shapes", "familiarity/channel", "weights/"


class Card(BaseModel, frozen=True):
    """Everything in a model file but its arrays."""

    kind: str
    inputs: Inputs
    frame: str
    map: str | None
    simulated: bool
    """Whether it learnt from a simulated recording."""
    bounds: tuple[float, float, float, float] | None
    """The least x and y and the greatest x and y of the training poses."""
    speed: float
    """RMS speed in training: how fast uncertainty grows once a forecast has run out."""
    misfit_limit: float
    calibration: dict[str, float] = {}
    """The factor on the estimator's covariance, by the name that `mode` gives."""
    scores: dict[str, dict[str, float | int | None]] = {}
    """On validation data, by the same names."""
    training: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    findings: dict[str, Any] = {}


def mode(*, smooth: bool, odometry: bool) -> str:
    return ("smooth" if smooth else "live") + (" with odometry" if odometry else "")


@dataclass(frozen=True, eq=False)
class Model:
    card: Card
    arrays: dict[str, NDArray[Any]]

    @staticmethod
    def pack(weights: Weights, familiarity: Familiarity) -> dict[str, NDArray[Any]]:
        arrays = {WEIGHTS + name: array for name, array in weights.arrays.items()}
        arrays |= {SHAPES: familiarity.shapes, CHANNELS: familiarity.channel}
        return {name: np.asarray(array, order="C") for name, array in arrays.items()}

    @property
    def inputs(self) -> Inputs:
        return self.card.inputs

    @cached_property
    def weights(self) -> Weights:
        arrays = {
            name.removeprefix(WEIGHTS): array
            for name, array in self.arrays.items()
            if name.startswith(WEIGHTS)
        }
        # Through JSON, so that a model acts the same before it is saved and after.
        card = self.card.model_dump(mode="json", include={"settings", "findings"})
        return Weights(arrays, card["settings"], card["findings"])

    @cached_property
    def estimator(self) -> Estimator:
        return kind_named(self.card.kind).load(self.weights)

    @cached_property
    def familiarity(self) -> Familiarity:
        return Familiarity(self.arrays[SHAPES], self.arrays[CHANNELS], self.card.misfit_limit)

    @cached_property
    def id(self) -> str:
        """The kind and a digest of the contents: the same training gives the same id."""
        return f"{self.card.kind}-{_digest(self.card.model_dump_json(), self.arrays)[:12]}"

    def calibration(self, *, smooth: bool, odometry: bool) -> float:
        factors = self.card.calibration
        plain = factors.get(mode(smooth=smooth, odometry=False), 1.0)
        return factors.get(mode(smooth=smooth, odometry=odometry), plain)

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        card = self.card.model_dump_json()
        # One metadata entry, since safetensors writes several in no fixed order.
        header = {"version": FORMAT_VERSION, "sha256": _digest(card, self.arrays), "card": card}
        with whole_file(path, overwrite=overwrite) as scratch:
            scratch.write_bytes(save(self.arrays, {"beamtrack": json.dumps(header)}))


def load_model(path: str | Path) -> Model:
    """Read a model and make it ready to run."""
    path = Path(path)
    model = _read(path)
    try:
        _ = model.estimator, model.familiarity
    except Exception as error:  # each runtime and its libraries fail in their own way
        cause = str(error).partition("\n")[0]
        raise BeamtrackError(f"{path}: the model cannot be run ({cause})") from error
    return model


def describe_model(path: Path) -> dict[str, Any]:
    """What `info` shows."""
    model = _read(path)
    card = model.card.model_dump(mode="json", exclude={"inputs", "settings", "misfit_limit"})
    inputs = model.inputs
    return {"id": model.id, "routers": inputs.routers, "sectors": list(inputs.sectors)} | card


def _read(path: Path) -> Model:
    require_file(path, "a model")
    if stored_kind(path) != "model":
        raise BeamtrackError(f"{path}: is not a beamtrack model; `beamtrack train` makes one")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BeamtrackError(f"{path}: a model may be at most {MAX_FILE_BYTES >> 30} GiB")
    damaged = BeamtrackError(f"{path}: the model is cut off or damaged; copy it again")
    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads(file.metadata()["beamtrack"])
            if header["version"] > FORMAT_VERSION:
                raise BeamtrackError(
                    f"{path}: has format version {header['version']}, and this beamtrack reads "
                    f"up to {FORMAT_VERSION}; upgrade beamtrack"
                )
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        if header["sha256"] != _digest(header["card"], arrays):
            raise damaged
        return Model(Card.model_validate_json(header["card"]), arrays)
    except (SafetensorError, ValidationError, ValueError, LookupError, TypeError) as error:
        raise damaged from error


def _digest(card: str, arrays: dict[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(str.encode(card))
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
