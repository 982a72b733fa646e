"""beamtrack tells a robot where it is from 60 GHz Wi-Fi.

Names load on first use, so that a robot that needs only `Client` does not wait for numpy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from beamtrack.client import Client
    from beamtrack_api.errors import BeamtrackError
    from beamtrack_collector.recording import Recording as open_recording
    from beamtrack_collector.records import Poses, Sweeps
    from beamtrack_inference.core.model import load_model
    from beamtrack_inference.running.locator import Locator

__all__ = ["BeamtrackError", "Client", "Locator", "Poses", "Sweeps", "load_model", "open_recording"]

_LAZY_IMPORTS = {
    "BeamtrackError": ("beamtrack_api.errors", "BeamtrackError"),
    "Client": ("beamtrack.client", "Client"),
    "Locator": ("beamtrack_inference.running.locator", "Locator"),
    "Poses": ("beamtrack_collector.records", "Poses"),
    "Sweeps": ("beamtrack_collector.records", "Sweeps"),
    "load_model": ("beamtrack_inference.core.model", "load_model"),
    "open_recording": ("beamtrack_collector.recording", "Recording"),
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'beamtrack' has no attribute {name!r}")
    module, attribute = _LAZY_IMPORTS[name]
    return getattr(import_module(module), attribute)
