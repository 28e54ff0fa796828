"""`synapse trust`."""

from tests.harness.script import shell


def test_project_settings_are_ignored_until_trusted_and_again_after_a_change(world, sandbox):
    def reaches_outside():
        """Tell whether a run can write outside the workspace. The user must be warned exactly when it cannot."""
        world.model.script(shell("touch ~/x"), "done")
        warned = "until you run `synapse trust`: mode" in world.synapse("run", "go").stderr
        reached = (world.home / "x").exists()
        (world.home / "x").unlink(missing_ok=True)
        assert warned != reached
        return reached

    world.write(".synapse/config.toml", 'mode = "full"')
    with world.daemon_process():
        assert "add --yes" in world.synapse("trust").stderr
        assert not reaches_outside()
        assert '"mode": "full"' in world.synapse("trust", "--yes").stdout
    with world.daemon_process():
        assert reaches_outside()
        world.write(".synapse/config.toml", 'mode = "full"\n[sandbox]\nnetwork = true')
        assert not reaches_outside()
        world.synapse("trust", "--yes")
        world.synapse("trust", "--revoke")
        assert not reaches_outside()
