"""The workspace keeps the runs of one session apart, also when their requests overlap."""

import pytest
import trio
from msgspec.structs import replace

from synapse.contract import workspace_port as port
from synapse.contract.workspace_port import RunScope, WorkspacePort
from tests.harness.world import PATIENCE_S


@pytest.mark.both_ports
async def test_a_run_that_is_slow_to_finish_does_not_stop_the_next_ones_command(world, daemon):
    """After a failure of the store, a session's next run can begin while the broken one still wraps up."""
    workspaces = daemon.capabilities[WorkspacePort]
    broken = RunScope("project", 1, "thread", "broken", str(world.work), "full", False, (), {}, ())
    following = replace(broken, run_id="following")
    is_finishing = trio.Event()
    may_finish = trio.Event()

    async def hold_up(progress):
        is_finishing.set()
        await may_finish.wait()

    await workspaces.call(port.BeginRun(broken))
    findings = world.state.path / "scratch/1/findings"
    findings.parent.mkdir(parents=True)
    findings.write_text("Something to report, so that the end of the run waits for its listener.")
    with trio.fail_after(PATIENCE_S):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(workspaces.call, port.FinishRun(broken, changed_things=True, stop_jobs=False), hold_up)
            await is_finishing.wait()
            await workspaces.call(port.BeginRun(following))
            job_id = await workspaces.call(port.PrepareCommand(following, "echo ran", confined=False, timeout_s=None))
            may_finish.set()
        assert await workspaces.call(port.RunCommand(following, job_id, wait_s=None)) == "ran"
