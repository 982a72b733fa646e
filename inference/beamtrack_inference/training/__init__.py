"""From recordings to a model file, in the same steps for every kind of model."""
