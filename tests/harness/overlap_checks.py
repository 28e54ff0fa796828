"""What must hold however the requests of `overlaps.py` interleave."""

import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import trio

from synapse.agent.conversation import OUTCOME_UNKNOWN
from synapse.client import wire
from tests.harness.overlap_prompts import CONTENT, SUCCESSES
from tests.harness.world import PATIENCE_S, until

STATUS_AFTER = {"turn_completed": "succeeded", "turn_cancelled": "cancelled"}  # No run has a reason to fail here.

# Folders. These checks need every request to have been answered, though runs may still be at work.


def worktree_folders(world):
    return set((world.state.path / "worktrees").glob("*"))


def check_worktrees(world, sessions):
    """The worktrees and branches that exist are exactly those that the sessions show."""
    shown = [session.worktree for session in sessions if session.worktree]
    folders = worktree_folders(world)
    assert folders == {Path(each.path) for each in shown}, f"the worktrees are {folders}, but sessions show {shown}"
    branches = set(world.git("branch", "--list", "--format=%(refname:short)", "synapse/*").split())
    assert branches == {each.branch for each in shown}, f"the branches are {branches}, but sessions show {shown}"
    known_to_git = {path.name for path in (world.work / ".git/worktrees").glob("*")}
    assert known_to_git == {folder.name for folder in folders}, f"git knows of the worktrees {known_to_git}"


def check_writes(world, prompts):
    """Each file is in the folder that its session showed, or where an apply has taken it, and nowhere else."""
    folders = {world.work, *worktree_folders(world)}
    for prompt in prompts:
        briefed = set(prompt.briefed)
        if prompt.shown:
            assert briefed <= {prompt.shown}, f"the model was told of {briefed} for {prompt}"
        for result in list(prompt.results):
            is_expected = result.startswith(SUCCESSES) or OUTCOME_UNKNOWN in result  # A restart cuts a call short.
            assert is_expected, f"the model was told {result!r} for {prompt}"

        must_exist = prompt.is_written and not prompt.may_be_undone  # This is read first, since the run goes on.
        found = {folder for folder in folders if (folder / prompt.file).exists()}
        if prompt.folder and prompt.folder not in folders:
            _follow_closed_worktree(world, prompt, must_exist, found)
        prompt.closings.clear()

        assert found <= {prompt.folder}, f"the file of {prompt} belongs in {prompt.folder}, but is in {found}"
        if must_exist and prompt.folder:
            assert found, f"the file of {prompt} is missing from {prompt.folder}"
            assert (prompt.folder / prompt.file).read_text() == CONTENT, f"the file of {prompt} was written twice"


def _follow_closed_worktree(world, prompt, must_exist, found):
    if prompt.closings == {"apply", "discard"}:  # It is not known which of them closed this worktree.
        prompt.folder = world.work if found else None
    elif prompt.closings == {"apply"}:
        prompt.folder = world.work
    else:
        assert prompt.closings or not must_exist, f"the worktree of {prompt} went with its work, but was not discarded"
        prompt.folder = None


# Endings


def keep_copies_of_events(world):
    """Has the database copy each prompt and ending as it is stored, so that deleting a session hides nothing."""
    world.sql("CREATE TABLE copied_events (run_id, kind, created_us, payload)")
    world.sql(
        """CREATE TRIGGER copy_event AFTER INSERT ON events
        WHEN new.kind IN ('user_message', 'turn_completed', 'turn_cancelled', 'turn_failed')
        BEGIN INSERT INTO copied_events VALUES (new.run_id, new.kind, new.created_us, new.payload); END"""
    )


async def check_endings(world, user, project_id, prompts):
    """Each accepted prompt has ended exactly once, and no refused one has begun."""
    unfinished = world.sql("SELECT id, status, parent_id FROM runs WHERE ended_us IS NULL")
    assert not unfinished, f"these runs never ended: {unfinished}"
    failures = world.sql("SELECT run_id, payload FROM copied_events WHERE kind = 'turn_failed'")
    assert not failures, f"these runs failed: {failures}"

    for prompt in prompts:
        # A fork's copy of an event keeps its time, so only a second run adds another.
        sql = "SELECT DISTINCT created_us FROM copied_events WHERE kind = 'user_message' AND instr(payload, ?)"
        beginnings = len(world.sql(sql, prompt.text))
        if not prompt.may_be_deleted:  # A session's receipts go with it, so a command that is sent again is then new.
            assert beginnings <= (1 if prompt.run_id else 0), f"{prompt} began {beginnings} times"
        if prompt.run_id is None:
            continue
        endings = world.sql("SELECT kind FROM copied_events WHERE run_id = ? AND kind LIKE 'turn%'", prompt.run_id)
        assert len(endings) == 1, f"{prompt} has the endings {endings}"
        [(ending,)] = endings
        if ending == "turn_completed":
            assert prompt.results, f"{prompt} completed without its write"
        if run := await user.call(wire.runs.GetRun(project_id, prompt.run_id)):
            assert run.status == STATUS_AFTER[ending], f"{prompt} is {run.status} after {ending}"
        else:
            assert prompt.may_be_deleted, f"the run of {prompt} is gone"


def logged_errors(world):
    log = (world.state.path / "daemon.log").read_text()
    return "".join(re.findall(r"^\S+ (?:ERROR|CRITICAL) .*\n(?: .*\n)*|^ +Traceback.*\n(?: .*\n)*", log, re.MULTILINE))


# Tasks and descriptors


async def evict_everything(host):
    with trio.move_on_after(PATIENCE_S):
        await host.sweep()
        while any(host.daemon.router.gauges().values()):
            await host.sweep()
    gauges = host.daemon.router.gauges()
    assert not any(gauges.values()), f"the daemon still has {gauges}"


def all_resources(ignored=()):
    """Counts this process's tasks by their names, and its descriptors by what they refer to."""
    found = Counter(f"task {task.name}" for task in _tasks_under(trio.lowlevel.current_root_task()))
    for number in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            target = os.readlink(f"/proc/self/fd/{number}")
            if target not in ignored:
                found[re.sub(r":\[\d+\]", "", target)] += 1
    return found


def held_resources(world):
    """The same without the connections to the store and the model, which a running daemon opens at need and keeps."""
    pooled = {str(path) for path in world.state.path.glob("catalog.sqlite*")}
    for line in Path("/proc/self/net/tcp").read_text().splitlines()[1:]:
        columns = line.split()
        ports = {int(address.split(":")[1], 16) for address in columns[1:3]}
        if world.model.server_port in ports:
            pooled.add(f"socket:[{columns[9]}]")
    return all_resources(ignored=pooled)


def _tasks_under(task):
    yield task
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from _tasks_under(child)


async def check_nothing_beyond(baseline, measure):
    with suppress(trio.TooSlowError):
        await until(lambda: not measure() - baseline)
        return
    raise AssertionError(f"these are left: {dict(measure() - baseline)}")
