"""One folder for each family of models. Each has a `training` and a `runtime` module."""
