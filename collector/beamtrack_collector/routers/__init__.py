"""Talon routers: the site file, SSH, `sweep_dump`, the collector and the doctor."""
