"""CSV tables of sweeps, poses and known points."""
