"""Dual-decoder neural dynamics: the default model, the published one and its RNN baselines."""
