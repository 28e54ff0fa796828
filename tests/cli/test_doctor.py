import json


def test_it_reports_settings_health_and_owners(world):
    done = world.synapse("doctor", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["setup"]["user settings"]) == (0, str(world.config))
    assert report["setup"]["model"] == "scripted"  # the first alias, as none is chosen
    assert {"store", f"provider {world.model.url}", "search", "server"} <= {
        each["capability"] for each in report["capabilities"]
    }
    assert {each["name"]: each["owner"] for each in report["resources"]}["listener"] == "server"


def test_it_names_what_keeps_the_daemon_from_starting(world):
    world.configure("modle = 1")
    done = world.synapse("doctor")
    assert (done.returncode, f"{world.config}: unknown key `modle`" in done.stdout) == (1, True)
    world.configure()
    world.state.path.chmod(0o755)
    assert "chmod go=" in world.synapse("doctor").stdout
