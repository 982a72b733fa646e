"""Trained DDNDs and RNNs as estimators, on ONNX Runtime and without torch."""

from beamtrack_inference.ddnd.default_estimator import DefaultEstimator
from beamtrack_inference.ddnd.paper_estimator import PaperEstimator
from beamtrack_inference.estimator import Weights


def load(weights: Weights) -> DefaultEstimator | PaperEstimator:
    return (PaperEstimator if weights.settings["design"] == "paper" else DefaultEstimator)(weights)
