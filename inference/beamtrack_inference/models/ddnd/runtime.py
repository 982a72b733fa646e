"""Trained DDNDs and RNNs as estimators, on ONNX Runtime and without torch."""

from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.models.ddnd.default.estimator import DefaultEstimator
from beamtrack_inference.models.ddnd.paper.estimator import PaperEstimator


def load(weights: Weights) -> DefaultEstimator | PaperEstimator:
    return (PaperEstimator if weights.settings["design"] == "paper" else DefaultEstimator)(weights)
