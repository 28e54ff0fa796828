"""`synapse sessions`."""

import json

from tests.harness.script import call


def test_list_show_export_and_delete(world):
    world.write("a.md", "```\ncode\n```")
    world.model.script(call("read_file", file_path="a.md"), "It is \x1b[31mcode.")
    with world.daemon_process():
        world.synapse("run", "what is a.md?")
        [item] = json.loads(world.synapse("sessions", "--json").stdout)
        assert item["title"] in world.synapse("sessions").stdout
        short = item["thread_id"][:6]

        assert "• read_file a.md\nIt is \\x1b[31mcode." in world.synapse("sessions", "show", short).stdout
        assert "````text\n1\t```\n" in world.synapse("sessions", "export", short).stdout
        [turn] = json.loads(world.synapse("sessions", "export", short, "--format", "json").stdout)["turns"]
        assert [entry["kind"] for entry in turn] == ["user", "tools", "answer"]

        assert world.synapse("sessions", "delete", short).returncode == 0
        assert world.synapse("sessions", "show", short).returncode == 2
