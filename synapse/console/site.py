"""The console's static files."""

from pathlib import Path

from synapse.runtime.transport.pages import Site

SITE = Site(Path(__file__).with_name("static"))
