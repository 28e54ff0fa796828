"""`synapse doctor`: what is set up, what works, who owns what, and what to do about anything that fails."""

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
from synapse.client import Client, SynapseError, wire
from synapse.contract.health import Health, ModuleReport, Node, ResourceReport
from synapse.contract.wire.daemon import Diagnosis
from synapse.models.providers import default_alias
from synapse.settings import (
    PROJECT_FILE,
    ProjectSettings,
    global_settings_path,
    load_project_settings,
    read_settings_file,
)

_COLOURS = {"ready": "green", "degraded": "yellow", "unavailable": "red"}
_INDENT = "  "


class DoctorReport(Struct):
    """All that the command finds out. `--json` prints it as it is."""

    setup: dict[str, str]
    capabilities: list[Health] = []
    resources: list[ResourceReport] = []
    nodes: list[Node] = []
    modules: list[ModuleReport] = []


@click.command()
@workspace_option
@json_option
@daemon_command
async def doctor(location: DaemonLocation, workspace: Path, as_json: bool) -> int:
    """Check the settings and the daemon. The exit status is 1 if anything is unavailable."""
    report = DoctorReport(
        setup={
            "version": __version__,
            "user settings": _describe_file(global_settings_path()),
            "project settings": _describe_file(workspace / PROJECT_FILE),
            "state directory": str(location.state_dir.path),
            "log": str(location.state_dir.log),
        }
    )
    # The settings come first and without the daemon, because they may be what keeps it from starting.
    settings = _add_settings(report, workspace, trusted=None)
    try:
        async with attach(location) as attachment:
            if settings and settings.ignored:
                await _add_trust(report, attachment.client, workspace, settings)
            diagnosis = await attachment.client.call(wire.daemon.Diagnose())
    except SynapseError as error:
        report.capabilities.append(Health("daemon", "unavailable", str(error), "Correct that, and run doctor again."))
    else:
        _add_diagnosis(report, diagnosis, hosted_by_us=attachment.hosted)

    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if any(health.state == "unavailable" for health in report.capabilities):
        return FAILED
    return 0


def _describe_file(path: Path) -> str:
    return str(path) if os.path.exists(path) else f"{path} (absent)"


def _add_settings(report: DoctorReport, workspace: Path, trusted: str | None) -> ProjectSettings | None:
    """Report the settings in effect, or why they cannot be read. `trusted` is the fingerprint that the user trusts."""
    try:
        found = load_project_settings(str(workspace), read_settings_file(workspace / PROJECT_FILE), trusted)
    except SynapseError as error:
        report.capabilities.append(Health("project", "unavailable", str(error), "Correct it. No restart is needed."))
        return None
    settings = found.effective
    report.setup["model"] = default_alias(settings) or "(not set)"
    report.setup["mode"] = settings.mode
    report.setup["aliases"] = ", ".join(settings.models) or "(none)"
    report.setup["network in the sandbox"] = "yes" if settings.sandbox.network else "no"
    return found


async def _add_trust(report: DoctorReport, client: Client, workspace: Path, settings: ProjectSettings) -> None:
    """Some of the project's settings apply only if the user trusts them, which the daemon knows."""
    project_id = await project_of(client, workspace)
    trust = await client.call(wire.projects.GetTrust(project_id))
    if trust.trusted:
        _add_settings(report, workspace, trust.fingerprint)
    else:
        detail = f"ignored in {PROJECT_FILE}: {', '.join(settings.ignored)}"
        report.capabilities.append(Health("project", "degraded", detail, "Run `synapse trust`."))


def _add_diagnosis(report: DoctorReport, diagnosis: Diagnosis, *, hosted_by_us: bool) -> None:
    host = diagnosis.hosted_by
    if hosted_by_us:
        report.setup["daemon"] = "not running; each command hosts its own"
    elif host:
        report.setup["daemon"] = f"hosted by `{host.name}` (process {host.pid}), version {diagnosis.version}"
    else:
        report.setup["daemon"] = f"running, version {diagnosis.version}"
    report.capabilities += diagnosis.capabilities
    report.resources = diagnosis.resources
    report.nodes = diagnosis.nodes
    report.modules = diagnosis.modules


def _print_report(report: DoctorReport) -> None:
    """Print the long inventory first, so that the setup and the health are what stays on the screen."""
    sections: dict[str, list[tuple[str, ...]]] = {
        "Modules": _module_rows(report.modules),
        "Resources": _resource_rows(report.resources),
        "Nodes": _node_rows(report.nodes),
        "Setup": [(name, printable(value)) for name, value in report.setup.items()],
        "Health": _health_rows(report.capabilities),
    }
    titles = [title for title, rows in sections.items() if rows]
    for title in titles:
        if title != titles[0]:
            click.echo()
        click.echo(styled(title, bold=True))
        print_table(sections[title], _INDENT)


def _module_rows(modules: list[ModuleReport]) -> list[tuple[str, ...]]:
    """Give a line for each kind of thing that a module declares, with the module's name on the first."""
    rows: list[tuple[str, ...]] = []
    for module in modules:
        declared = {
            "depends on": module.depends_on,
            "requires": module.requires,
            "exposes": module.exposes,
            "settings": module.settings,
        }
        name = printable(module.name)
        for label, values in declared.items():
            if values:
                rows.append((name, label, printable(", ".join(values))))
                name = ""
    return rows


def _resource_rows(resources: list[ResourceReport]) -> list[tuple[str, ...]]:
    if not resources:
        return []
    rows: list[tuple[str, ...]] = [("NAME", "OWNER", "STATE", "DISPOSER")]
    for each in resources:
        rows.append(tuple(map(printable, (each.name, each.owner, each.state, each.disposer))))
    return rows


def _node_rows(nodes: list[Node]) -> list[tuple[str, ...]]:
    if not nodes:
        return []
    rows: list[tuple[str, ...]] = [("NAME", "VERSION", "RUNS", "PROJECTS")]
    for node in nodes:
        runs = f"{node.runs} of {node.max_runs}"
        rows.append((printable(node.name), printable(node.version), runs, str(node.projects)))
    return rows


def _health_rows(capabilities: list[Health]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for health in capabilities:
        state = styled(health.state, fg=_COLOURS[health.state])
        rows.append((printable(health.capability), state, printable(health.detail)))
        for line in (health.advice or "").splitlines():
            rows.append(("", "", printable(line)))
    return rows
