"""Score a model on the validation part, and find the factors on its referee's covariance."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from beamtrack_inference.core.dataset import Segment, some_of
from beamtrack_inference.core.model import Model, mode
from beamtrack_inference.scoring.scores import Errors

SWEEPS, MIN_SWEEPS = 1_500, 60
FOLDS = 4
SLACK = 2.9
"""The ellipse's radius should be so many median errors. An exact Gaussian needs 2.1; the rest is
for heavier tails and for another day."""
LEAST_SHARE = 0.7
USUAL_FACTORS = {False: 1.3, True: 2.0}
"""Live, and smooth. A few minutes of validation are taken to tell as much as these do, and
never to show that less than LEAST_SHARE of them will do."""


def validate(model: Model, validation: Sequence[Segment], effort: float) -> dict[str, object]:
    """The card's `calibration` and `scores`.

    A factor fits the rows that set it whatever the model, so each stretch of time is scored under
    the factor that the other stretches call for.
    """
    assert model.referee_weights
    referee = Model.assemble(model.card, model.referee_weights, None)
    scored = some_of(
        [s for s in validation if len(s.poses)], max(SWEEPS * min(effort, 1), MIN_SWEEPS)
    )
    driven = [s for s in scored if len(s.odometry) and model.estimator.uses_odometry]
    calibration, scores = {}, {}
    for odometry, smooth in product((False, True), repeat=2):
        parts, name = driven if odometry else scored, mode(smooth=smooth, odometry=odometry)
        theirs = Errors.on(referee, parts, smooth=smooth, odometry=odometry)
        if not len(theirs):
            continue
        calibration[name] = covariance_factor(theirs, smooth)
        own = (
            theirs
            if model.estimator is model.referee
            else Errors.on(model, parts, smooth=smooth, odometry=odometry)
        )
        # Of the model's covariance, only the referee's part is scaled.
        added = (crossed_factors(theirs, smooth) - 1)[:, None, None] * theirs.covariance
        scores[name] = replace(own, covariance=own.covariance + added).scores()
    return {"calibration": calibration, "scores": scores}


def covariance_factor(errors: Errors, smooth: bool) -> float:
    """From medians, since the rare large errors in a few minutes of driving are mostly luck."""
    errors = errors[errors.trusted] if errors.trusted.any() else errors
    usual = USUAL_FACTORS[smooth]
    return float(max(SLACK / errors.slack() * usual**0.5, LEAST_SHARE * usual))


def crossed_factors(errors: Errors, smooth: bool) -> np.ndarray:
    """(n,) For each row, the factor that the other stretches of time call for."""
    stretch, factors = np.arange(len(errors)) * FOLDS // len(errors), np.ones(len(errors))
    for held in (stretch == number for number in np.unique(stretch)):
        factors[held] = 1.0 if held.all() else covariance_factor(errors[~held], smooth)
    return factors
