"""The rotating log file. It never gets prompts or answers, and known secrets are masked in what it does get."""

import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

MAX_BYTES = 5 * 1024 * 1024
OLD_FILES = 3
MIN_SECRET_CHARS = 8  # masking a shorter value would only garble ordinary words


class Secrets:
    def __init__(self) -> None:
        self._values = {
            value for name, value in os.environ.items() if re.search("KEY|TOKEN|SECRET|PASSW|DATABASE_URL", name)
        }

    def add(self, value: str) -> None:
        self._values.add(value)

    def mask(self, text: str) -> str:
        for value in self._values:
            if len(value) >= MIN_SECRET_CHARS:
                text = text.replace(value, "[secret]")
        return text


class _Handler(RotatingFileHandler):
    def __init__(self, path: Path, secrets: Secrets) -> None:
        super().__init__(path, maxBytes=MAX_BYTES, backupCount=OLD_FILES)
        self._secrets = secrets
        self.formatter = logging.Formatter("%(asctime)sZ %(levelname)s %(name)s: %(message)s", "%Y-%m-%dT%H:%M:%S")
        self.formatter.converter = time.gmtime

    def _open(self) -> Any:
        def private(path: str, flags: int) -> int:
            return os.open(path, flags, 0o600)

        return open(self.baseFilename, "a", encoding="utf-8", errors="backslashreplace", opener=private)

    def format(self, record: logging.LogRecord) -> str:
        return self._secrets.mask(super().format(record)).replace("\n", "\n    ")

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk must not spill tracebacks to stderr. The store's health reports it."""


@contextmanager
def open_log(path: Path) -> Iterator[Secrets]:
    secrets, logger = Secrets(), logging.getLogger("synapse")
    handler = _Handler(path, secrets)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield secrets
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()
