"""A trained model and its file: safetensors arrays and a JSON card, so loading runs no code."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file, stored_kind, whole_file
from beamtrack_inference.core.estimator import Estimator, Referee, Weights
from beamtrack_inference.core.familiarity import Familiarity
from beamtrack_inference.core.kinds import kind_named
from beamtrack_inference.core.observations import Inputs

FORMAT_VERSION = 2
MAX_FILE_BYTES = 1 << 30
WEIGHTS, REFEREE = "weights/", "referee/"
"""What the names of the kind's own arrays begin with, and those of its referee."""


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
    misfit_limit: float | None = None
    """Only in format 1, for `Familiarity`."""
    calibration: dict[str, float] = {}
    """The factor on the referee's covariance, by the name that `mode` gives."""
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

    @classmethod
    def assemble(cls, card: Card, weights: Weights, referee: Weights | None) -> Self:
        """A tracker is its own referee, and gets None."""
        arrays = {WEIGHTS + name: array for name, array in weights.arrays.items()}
        settings, findings = weights.settings, weights.findings
        if referee:
            arrays |= {REFEREE + name: array for name, array in referee.arrays.items()}
            settings, findings = (
                settings | {"referee": referee.settings},
                referee.findings | findings,
            )
        card = card.model_copy(update={"settings": settings, "findings": findings})
        return cls(card, {name: np.asarray(array, order="C") for name, array in arrays.items()})

    @property
    def inputs(self) -> Inputs:
        return self.card.inputs

    @cached_property
    def weights(self) -> Weights:
        # Through JSON, so that a model acts the same before it is saved and after.
        card = self.card.model_dump(mode="json", include={"settings", "findings"})
        card["settings"].pop("referee", None)
        return Weights(self._part(WEIGHTS), card["settings"], card["findings"], self.inputs)

    @cached_property
    def referee_weights(self) -> Weights | None:
        settings = self.card.model_dump(mode="json", include={"settings"})["settings"]
        if "referee" in settings:
            return replace(self.weights, arrays=self._part(REFEREE), settings=settings["referee"])
        return self.weights if "likelihood" in settings else None

    @cached_property
    def estimator(self) -> Estimator:
        if self.referee and self.referee_weights is self.weights:
            return self.referee
        return kind_named(self.card.kind).load(self.weights)

    @cached_property
    def referee(self) -> Referee | None:
        """None for a model of format 1 that is no tracker."""
        weights = self.referee_weights
        return cast(Referee, kind_named("tracker").load(weights)) if weights else None

    @cached_property
    def familiarity(self) -> Familiarity | None:
        """What stands in for a referee."""
        if self.referee or self.card.misfit_limit is None:
            return None
        return Familiarity(**self._part("familiarity/"), limit=self.card.misfit_limit)

    def _part(self, prefix: str) -> dict[str, Any]:
        named = self.arrays.items()
        return {
            name.removeprefix(prefix): array for name, array in named if name.startswith(prefix)
        }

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
        _ = model.estimator, model.referee, model.familiarity
    except Exception as error:  # each runtime and its libraries fail in their own way
        cause = str(error).partition("\n")[0]
        raise BeamtrackError(f"{path}: the model cannot be run ({cause})") from error
    return model


def describe_model(path: Path) -> dict[str, Any]:
    """What `info` shows."""
    model = _read(path)
    card = model.card.model_dump(mode="json", exclude={"inputs", "settings", "misfit_limit"})
    inputs = model.inputs
    card["referee"] = model.referee_weights is not None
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
