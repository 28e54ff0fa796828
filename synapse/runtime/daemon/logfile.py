"""`daemon.log`, which rotates. No code logs prompts or answers, and known secrets are masked in what is logged."""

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

_SECRET_VARIABLE = re.compile("KEY|TOKEN|SECRET|PASSW|DATABASE_URL")


class Secrets:
    """The values to mask in the log. It begins with those of the environment variables that are named like secrets."""

    def __init__(self) -> None:
        self._values = {value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)}

    def add(self, value: str) -> None:
        self._values.add(value)

    def mask(self, text: str) -> str:
        for value in self._values:
            if len(value) >= MIN_SECRET_CHARS:
                text = text.replace(value, "[secret]")
        return text


class _MaskingFileHandler(RotatingFileHandler):
    def __init__(self, path: Path, secrets: Secrets) -> None:
        super().__init__(path, maxBytes=MAX_BYTES, backupCount=OLD_FILES)
        self._secrets = secrets
        self.formatter = logging.Formatter("%(asctime)sZ %(levelname)s %(name)s: %(message)s", "%Y-%m-%dT%H:%M:%S")
        self.formatter.converter = time.gmtime

    def _open(self) -> Any:
        """Open the file as the base class does, at the start and after each rotation, but for its owner alone."""
        return open(self.baseFilename, "a", encoding="utf-8", errors="backslashreplace", opener=_open_privately)

    def format(self, record: logging.LogRecord) -> str:
        """Mask the secrets, and indent any further lines so that none can pass for a record of its own."""
        text = self._secrets.mask(super().format(record))
        return text.replace("\n", "\n    ")

    def handleError(self, record: logging.LogRecord) -> None:
        """Drop the record. A full disk must not spill tracebacks to stderr, and the store's health reports it."""


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@contextmanager
def open_log(path: Path) -> Iterator[Secrets]:
    """Send the package's log records to that file for the block."""
    secrets = Secrets()
    handler = _MaskingFileHandler(path, secrets)
    logger = logging.getLogger("synapse")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield secrets
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()
