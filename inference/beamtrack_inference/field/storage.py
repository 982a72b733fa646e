"""A field as the arrays of a model file, and back."""

from dataclasses import fields
from math import pi
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.field.fading import Noise
from beamtrack_inference.field.interface import Field
from beamtrack_inference.field.radio_map import RadioMap
from beamtrack_inference.field.rays import DECIBEL, Rays
from beamtrack_inference.field.tracing import Tables

PREFIX = "likelihood."
Arrays = dict[str, NDArray[Any]]


def save_field(field: Field) -> tuple[str, Arrays]:
    """Its kind, for the setting `likelihood`, and its arrays."""
    arrays: Arrays
    if isinstance(field, Rays):
        noise = np.array(field.noise, dtype=np.float32)
        kind, arrays = "beams", field.tables._asdict() | {"noise": noise, "end_of": field.end_of}
    else:
        kind, arrays = "map", {part.name: getattr(field, part.name) for part in fields(RadioMap)}
    return kind, {PREFIX + name: array for name, array in arrays.items()}


def load_field(weights: Weights) -> Field:
    """From a tracker's weights."""
    arrays = {name.removeprefix(PREFIX): np.array(array) for name, array in weights.arrays.items()}
    kind = weights.settings["likelihood"]
    if kind == "map":
        return RadioMap(*(arrays[part.name] for part in fields(RadioMap)))
    if kind == "rays":
        return _from_format_1(arrays)
    tables = Tables(*(arrays[name] for name in Tables._fields))
    return Rays(tables, Noise(*arrays["noise"]), arrays["end_of"])


def _from_format_1(old: Arrays) -> Rays:
    """Its rays lay in the plane, and their gains depended on the bearing alone."""
    ends, rays, angles = old["gains"].shape
    sectors, directions = old["pattern"].shape[1], 2
    from_behind = np.log(old["gains"].take(np.arange(-angles // 2, angles // 2 + 1, 8), axis=2))

    def filled(value: Any, *shape: int) -> NDArray[np.float32]:
        return np.full(shape, value, dtype=np.float32)

    tables = Tables(
        antenna=filled(0, 2),
        router_sends=np.zeros(ends, dtype=bool),
        pattern_of=np.zeros(ends, dtype=np.int64),
        patterns=filled(old["pattern"][::4], 1, 2, angles // 4, sectors),
        listening=filled(0, 2),
        sources=np.pad(old["sources"], ((0, 0), (0, 0), (0, 1))),
        turns=filled((1, 0), ends, rays, 2),
        windows=filled((0, pi, 0, 1), ends, rays, 4),
        gains=filled(from_behind[..., None], *from_behind.shape, 2),
        bounds=old["library.bounds"],
        diffuse=filled(old["floor"] / directions, ends, 2, 2, directions),
        diffuse_patterns=filled(1, 1, directions, sectors),
        novelty=filled(0, ends, 2, 2),
        unseen=filled(0, 1, 2, 2),
    )
    sector, interference, direct, rest = old["variances"] / DECIBEL**2
    # It took no missed sector as evidence, and so does a threshold far below every level.
    noise = Noise(
        sector, interference, direct_gain=2 * direct, reflected_gain=rest, threshold=np.float32(-50)
    )
    return Rays(tables, noise, np.arange(ends))
