"""Static files that a module has the server hand out."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from synapse.runtime.transport.asgi import Exchange

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types markdown",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
}


@dataclass(frozen=True)
class Site:
    folder: Path

    @cached_property
    def _files(self) -> dict[str, Path]:
        found = {f"/{path.name}": path for path in self.folder.iterdir() if path.suffix in _TYPES}
        return found | {"/": found["/index.html"]}

    async def answer(self, exchange: Exchange) -> bool:
        if path := self._files.get(exchange.path):
            await exchange.respond(200, path.read_bytes(), f"{_TYPES[path.suffix]}; charset=utf-8", _HEADERS)
        return path is not None
