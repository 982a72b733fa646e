"""A tracker as the arrays and settings of a model file, and back."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np

from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.core.odometry import top_speed
from beamtrack_inference.field.storage import load_field, save_field
from beamtrack_inference.models.tracker.motion import Library
from beamtrack_inference.models.tracker.runtime import Tracker
from beamtrack_inference.models.tracker.setup import Setup
from beamtrack_inference.models.tracker.tuning import BEAMS, LEAST_VARIANCE, Tuning, on_route
from beamtrack_inference.models.tracker.wheels import Wheels


def save(tracker: Tracker, findings: dict[str, Any]) -> Weights:
    setup = tracker.setup
    name, arrays = save_field(setup.field)
    arrays |= {
        f"library.{part.name}": getattr(setup.library, part.name) for part in fields(Library)
    }
    settings = {
        "likelihood": name,
        "wheels": setup.wheels and asdict(setup.wheels),
        "tuning": asdict(setup.free),
        "driven": asdict(setup.driven),
        "seed": setup.seed,
        "latency": tracker.latency,
        "origin": tracker.origin.tolist(),
        "least_variance": tracker.least_variance,
    }
    return Weights(arrays, settings, findings, setup.inputs)


def load(weights: Weights) -> Tracker:
    settings = weights.settings
    library = Library(*(weights.arrays[f"library.{part.name}"] for part in fields(Library)))
    known = [part.name for part in fields(Tuning)]
    tunings = tuple(
        Tuning(**{name: value for name, value in settings[key].items() if name in known})
        for key in ("tuning", "driven")
    )
    if settings["likelihood"] == "rays":  # of format 1, whose settings suited another likelihood
        tunings = on_route(BEAMS) if tunings[0].route else BEAMS
    setup = Setup(
        weights.inputs,
        load_field(weights),
        library,
        settings["wheels"] and Wheels(**settings["wheels"]),
        top_speed(library.typical.item(0)),
        tunings[0],
        tunings[1],
        settings["seed"],
    )
    least_variance = settings.get("least_variance", LEAST_VARIANCE)
    return Tracker(setup, np.array(settings["origin"]), settings["latency"], least_variance)
