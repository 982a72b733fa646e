"""Bring a model up to date with a room that has changed, one router at a time."""
