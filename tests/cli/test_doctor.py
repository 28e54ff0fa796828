"""`synapse doctor`, as a real command."""

import json
import re

from synapse.runtime.daemon.modules import MODULES
from synapse.runtime.daemon.options import Refusal
from tests.harness.script import Hold
from tests.harness.world import PATIENCE_S


def test_it_reports_settings_health_and_owners(world):
    done = world.synapse("doctor", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 0
    assert report["setup"]["user settings"] == str(world.config)
    assert report["setup"]["model"] == "scripted"  # the first alias, as none is chosen
    assert report["setup"]["daemon"].startswith("not running")
    capabilities = {each["capability"] for each in report["capabilities"]}
    assert {"store", f"provider {world.model.url}", "search", "server"} <= capabilities
    assert {each["name"]: each["owner"] for each in report["resources"]}["listener"] == "server"
    assert [each["name"] for each in report["modules"]] == [module.name for module in MODULES]
    assert all(each["disposer"] for each in report["resources"])


def test_it_shows_each_modules_dependencies_capabilities_settings_and_disposers(world):
    shown = re.sub(" +", " ", world.synapse("doctor").stdout)
    assert " models depends on settings, http\n requires Http\n exposes ModelClient\n settings model, models" in shown
    assert " lock lease running hold_lease\n" in shown


def test_it_names_what_keeps_the_daemon_from_starting(world):
    world.configure("modle = 1")
    done = world.synapse("doctor")
    assert done.returncode == 1
    assert f"{world.config}: unknown key `modle`" in done.stdout
    world.configure()
    world.state.path.chmod(0o755)
    assert "chmod go=" in world.synapse("doctor").stdout


def test_it_names_the_command_that_keeps_a_daemon_out(world):
    hold = Hold()
    world.model.script(hold)
    with world.process("synapse", "run", "private") as host:
        assert hold.reached.wait(PATIENCE_S)
        refused = world.run("synapse-runtime")
        shown = world.synapse("doctor").stdout
    assert (refused.returncode, refused.stderr) == (2, f"synapse-runtime: {Refusal.COMMAND_IS_HOSTING.value}\n")
    assert f"hosted by `synapse run` (process {host.pid})" in shown
    assert "private" not in shown
