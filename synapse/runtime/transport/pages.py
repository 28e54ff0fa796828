"""Static files, such as the web console's, that the server hands out to anyone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from synapse.runtime.transport.asgi import HttpExchange

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

# A page may run only these scripts and reach only this daemon, whatever text a model manages to put into it.
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types markdown",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
}


@dataclass(frozen=True)
class Site:
    """A flat folder of static files with an `index.html`. A module registers it, and the server collects it."""

    folder: Path

    @cached_property
    def _files(self) -> dict[str, Path]:
        """The files by their paths in a URL. Only these are served, so no request can name any other file."""
        files = {f"/{path.name}": path for path in self.folder.iterdir() if path.suffix in _MEDIA_TYPES}
        files["/"] = files["/index.html"]
        return files

    def has(self, path: str) -> bool:
        return path in self._files

    async def send_file(self, exchange: HttpExchange) -> None:
        file = self._files[exchange.path]
        await exchange.respond(200, file.read_bytes(), f"{_MEDIA_TYPES[file.suffix]}; charset=utf-8", _HEADERS)
