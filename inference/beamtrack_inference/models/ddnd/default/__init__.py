"""beamtrack's own DDND, which `train` makes unless told otherwise."""
