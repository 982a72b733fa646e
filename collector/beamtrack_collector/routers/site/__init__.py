"""The site file: which routers to read, how to log in, and which stations to record."""

from beamtrack_collector.routers.site.file import Site, load_site
from beamtrack_collector.routers.site.router import Router

__all__ = ["Router", "Site", "load_site"]
