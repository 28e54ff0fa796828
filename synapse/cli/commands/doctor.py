"""`synapse doctor`: what is set up, what works, who owns what, and what to do about the rest."""

import os
from pathlib import Path

import click
from msgspec import Struct

from synapse import __version__
from synapse.cli.attach import DaemonLocation, attach
from synapse.cli.command import FAILED, daemon_command
from synapse.cli.lookup import project_of
from synapse.cli.options import json_option, workspace_option
from synapse.cli.render.results import print_json, print_table
from synapse.cli.render.terminal import printable, styled
from synapse.client import SynapseError, wire
from synapse.contract.health import Health, Node, ResourceReport
from synapse.models.providers import default_alias
from synapse.settings import PROJECT_FILE, ProjectSettings, global_settings_path, load_project_settings

_COLOURS = {"ready": "green", "degraded": "yellow", "unavailable": "red"}


class Report(Struct):
    setup: dict[str, str]
    capabilities: list[Health] = []
    resources: list[ResourceReport] = []
    nodes: list[Node] = []


@click.command()
@workspace_option
@json_option
@daemon_command
async def doctor(location: DaemonLocation, workspace: Path, as_json: bool) -> int:
    """Check the settings and the daemon. The exit status is 1 if anything is unavailable."""
    files = {"user settings": global_settings_path(), "project settings": workspace / PROJECT_FILE}
    report = Report(
        {
            "version": __version__,
            **{name: _place(path) for name, path in files.items()},
            "state directory": str(location.state_dir.path),
            "log": str(location.state_dir.log),
        }
    )
    settings = _read_settings(report, workspace, None)
    try:
        async with attach(location) as attachment:
            if settings and settings.ignored:
                trust = await attachment.client.call(
                    wire.projects.GetTrust(await project_of(attachment.client, workspace))
                )
                if trust.trusted:
                    _read_settings(report, workspace, trust.fingerprint)
                else:
                    detail = f"ignored in {PROJECT_FILE}: {', '.join(settings.ignored)}"
                    report.capabilities.append(Health("project", "degraded", detail, "Run `synapse trust`."))
            diagnosis = await attachment.client.call(wire.daemon.Diagnose())
        running = f"running, version {diagnosis.version}"
        report.setup["daemon"] = "not running; each command hosts its own" if attachment.hosted else running
        report.capabilities += diagnosis.capabilities
        report.resources, report.nodes = diagnosis.resources, diagnosis.nodes
    except SynapseError as error:
        report.capabilities.append(Health("daemon", "unavailable", str(error), "Correct that, and run doctor again."))
    (print_json if as_json else _print)(report)
    return FAILED if any(health.state == "unavailable" for health in report.capabilities) else 0


def _place(path: Path) -> str:
    return str(path) if os.path.exists(path) else f"{path} (absent)"


def _read_settings(report: Report, workspace: Path, trusted: str | None) -> ProjectSettings | None:
    try:
        found = load_project_settings(workspace, trusted)
    except SynapseError as error:
        report.capabilities.append(Health("project", "unavailable", str(error), "Correct it. No restart is needed."))
        return None
    settings = found.effective
    report.setup |= {"model": default_alias(settings) or "(not set)", "mode": settings.mode}
    report.setup["aliases"] = ", ".join(settings.models) or "(none)"
    report.setup["network in the sandbox"] = "yes" if settings.sandbox.network else "no"
    return found


def _print(report: Report) -> None:
    click.echo(styled("Setup", bold=True))
    print_table([(name, printable(value)) for name, value in report.setup.items()], "  ")
    click.echo(styled("\nHealth", bold=True))
    rows = []
    for health in report.capabilities:
        rows.append((health.capability, styled(health.state, fg=_COLOURS[health.state]), printable(health.detail)))
        rows += [("", "", printable(line)) for line in (health.advice or "").splitlines()]
    print_table(rows, "  ")
    if report.nodes:
        click.echo(styled("\nNodes", bold=True))
        nodes = [
            (printable(each.name), printable(each.version), f"{each.runs} of {each.max_runs}", str(each.projects))
            for each in report.nodes
        ]
        print_table([("NAME", "VERSION", "RUNS", "PROJECTS"), *nodes], "  ")
    if report.resources:
        click.echo(styled("\nResources", bold=True))
        rows = [(each.name, each.owner, each.state) for each in report.resources]
        print_table([("NAME", "OWNER", "STATE"), *rows], "  ")
