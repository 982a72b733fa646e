"""Baselines that see one moment at a time: nearest neighbours, SVR, a fully connected net."""
