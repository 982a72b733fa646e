"""Routers, bags, alignment, recordings, the window stream and the virtual lab."""
