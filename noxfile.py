"""`nox` runs every check. The other sessions are started by name, as in `nox -s demo`."""

import os
import shutil
from pathlib import Path

import nox

nox.options.sessions = ["check", "budgets"]
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

PEERS = {"codex": "@openai/codex@0.177.4", "opencode": "opencode-ai@1.19.5"}


@nox.session
def check(session: nox.Session) -> None:
    """Ruff on all code, strict mypy on the source, the import rules, then the tests."""
    session.install("--quiet", "--editable", ".[dev]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    for platform in ("linux", "win32"):
        session.run("mypy", "--platform", platform)
    session.run("lint-imports", "--no-logo")
    if shutil.which("oxlint") or os.environ.get("CI"):
        session.run("oxlint", "--deny-warnings", "synapse", external=True)
    session.run(
        "pytest", "--numprocesses", str(min((os.cpu_count() or 1) + 1, 8)), "--dist", "worksteal", *session.posargs
    )


@nox.session
def budgets(session: nox.Session) -> None:
    """Hold a real daemon to its budgets of size, memory and processes. Needs Linux and bubblewrap."""
    if not (shutil.which("bwrap") or os.environ.get("CI")):
        session.skip("bubblewrap is not installed")
    session.install("--quiet", ".[mcp]")
    session.run("python", "-m", "tools.budgets")


@nox.session
def demo(session: nox.Session) -> None:
    """Show a whole run against a scripted model, with no API key."""
    session.install("--quiet", ".")
    session.run("python", "-m", "tools.demo")


@nox.session
def live(session: nox.Session) -> None:
    """Complete a tool-calling turn against a real llama.cpp server. Needs micromamba."""
    session.install("--quiet", ".")
    session.run("python", "tools/live/check.py")


@nox.session
def bench(session: nox.Session) -> None:
    """Measure Synapse beside its peers. Needs Linux and npm. Arguments after -- go to the arena."""
    home = Path(session.cache_dir, "arena").absolute()
    session.install("--quiet", "aiohttp", "psutil", "uv")
    # An environment of its own, so that the install size counts nothing else.
    session.run("uv", "venv", "--quiet", "--clear", home / "ours")
    session.run("uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", home / "ours", ".")
    for name, package in PEERS.items():
        session.run("npm", "install", "--silent", "--no-audit", "--prefix", home / name, package, external=True)
    results, env = home / "results.json", {"ARENA_HOME": str(home)}
    results.unlink(missing_ok=True)
    arena = "python", "tools/arena/arena.py", "ours", *PEERS, "--venv", home / "ours", "--json", results
    session.run(*arena, *session.posargs, env=env, success_codes=[0, 1])  # a peer may fail a scenario
    session.run("python", "tools/arena/versus.py", results)


@nox.session
def pressure(session: nox.Session) -> None:
    """Time what the arena does not: other loads, and each way in. Needs gcc and Chromium."""
    session.install("--quiet", ".[dev]")
    session.run("python", "-m", "tools.pressure", *session.posargs)


@nox.session
def prices(session: nox.Session) -> None:
    """Bring the table of model prices up to date."""
    session.install("--quiet", "--upgrade", "genai-prices")
    session.run("python", "tools/prices.py")


@nox.session
def chaos(session: nox.Session) -> None:
    """Kill a busy daemon 200 times, and check that nothing was lost or done twice. Then overlap requests at random."""
    session.install("--quiet", ".[dev]")
    session.run("python", "-m", "tools.chaos", *session.posargs)
    if not session.posargs:  # Those are the options of the kills.
        session.run("python", "-m", "tools.chaos.overlaps")


@nox.session
def ha(session: nox.Session) -> None:
    """The same over three daemons and a PostgreSQL primary that fails over. Then time a cluster."""
    session.install("--quiet", ".[dev]")
    session.run("python", "-m", "tools.chaos", "--cluster", "--kills", "20", *session.posargs)
    session.run("python", "-m", "tools.cluster_load")


@nox.session
def scale(session: nox.Session) -> None:
    """Time a large repository and a large store, and soak the daemon with 10,000 turns."""
    session.install("--quiet", ".[dev]")
    for arguments in (
        ["tools.large_repository"],
        ["tools.timeline_load"],
        ["tools.endurance", "scale"],
        ["tools.endurance", "soak"],
    ):
        session.run("python", "-m", *arguments)
