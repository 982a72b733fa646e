"""The radio field: how likely a sweep is at a pose. Fitting one needs torch; using one does not."""
