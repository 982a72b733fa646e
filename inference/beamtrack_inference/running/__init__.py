"""From sweeps to positions, live or over a recording. Nothing here knows of HTTP."""
