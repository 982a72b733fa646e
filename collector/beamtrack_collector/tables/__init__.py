"""CSV and Parquet tables of sweeps, poses and known points."""
