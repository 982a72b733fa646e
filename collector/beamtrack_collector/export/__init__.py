"""A recording as files that other tools open."""
