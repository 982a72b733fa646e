"""A socket and the pages, for the service and for the collector's server. Light to import."""

import socket
from collections.abc import Callable
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import Response

from beamtrack_api.errors import BeamtrackError

PAGES = Path(__file__).with_name("pages")
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def page_files(*folders: Path) -> Callable[[str], Response]:
    """Answers with a file of these folders, by its name."""
    paths = [path for folder in folders for path in folder.iterdir() if path.suffix in MEDIA_TYPES]
    pages = {path.name: path.read_bytes() for path in paths}

    def page_file(name: str) -> Response:
        if name not in pages:
            raise HTTPException(404)
        return Response(pages[name], 200, PAGE_HEADERS, MEDIA_TYPES[Path(name).suffix])

    return page_file


def url_of(host: str, listener: socket.socket) -> str:
    name = f"[{host.strip('[]')}]" if ":" in host else host
    return f"http://{name}:{listener.getsockname()[1]}"


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise BeamtrackError(
            f"cannot listen on {host}:{port}: {cause}; choose another --port or --host"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
