"""Overlaps requests at random on a real daemon, and checks what must hold however they interleave.

A seed gives a list of *rounds*. A round brings one session into some state, and then starts a few *steps* at once.
Each step but the first waits a little: for some turns of the event loop, or until the daemon has passed some *points*,
which are its calls to the workspace and to git. The seed fixes the steps and their waits. It does not fix how threads
and processes are scheduled, so a seed that has failed may need a few tries to fail again.

`overlap_prompts.py` has the model, and `overlap_checks.py` the checks.
"""

import random
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import trio

from synapse.client import ServiceError, SessionRef, events, wire
from synapse.client.rpc import ConnectionLost
from synapse.tasks import Signal, open_background
from synapse.workspace.git import Git
from synapse.workspace.local import LocalWorkspaces
from tests.harness import overlap_checks as checks
from tests.harness.overlap_prompts import Prompts
from tests.harness.world import PATIENCE_S

# How each request may be refused here. Any other code fails the test.
REFUSALS = {
    wire.turns.SubmitTurn: {"conflict"},
    wire.turns.SteerTurn: {"not_found", "no_active_turn", "turn_mismatch", "steering_unavailable"},
    wire.turns.CancelTurn: {"not_found", "no_active_turn", "turn_mismatch"},
    wire.turns.ResumeTurn: {"not_found", "no_active_turn", "turn_mismatch"},
    wire.turns.GetApproval: {"not_found", "no_active_turn", "turn_mismatch"},
    wire.sessions.GetSession: {"not_found"},
    wire.sessions.ListTurns: {"not_found"},
    wire.sessions.CloseSession: {"conflict"},
    wire.sessions.DeleteSession: {"conflict"},
    wire.sessions.ForkSession: {"not_found", "conflict"},
    wire.runs.GetRun: {"run_not_found"},
    wire.workspace.ApplyWorktree: {"not_found", "conflict"},
    wire.workspace.DiscardWorktree: {"not_found", "conflict"},
    # With `conversation`, an undo means the latest run, whose worktree may have been applied or discarded.
    wire.workspace.Revert: {"not_found", "revert_turn_running", "revert_workspace_unavailable"},
}

# The states that a round begins in, each with the steps that have most to do in it. One of those comes first.
FIRST_STEPS = {
    "as it is": ["submit", "queue", "fork", "close", "delete"],
    "deleted": ["submit_in_worktree", "submit"],
    "idle": ["submit_in_worktree", "undo", "delete", "fork", "close"],
    "idle in a worktree": ["apply", "apply", "discard", "discard", "undo", "delete"],
    "held": ["release", "cancel", "steer", "queue", "close", "restart"],
    "asking": ["approve", "approve", "cancel", "close", "evict"],
}
# The steps that overlap the first, with their weights.
LATER_STEPS = {
    "submit": 4,
    "submit_in_worktree": 3,
    "queue": 3,
    "steer": 1,
    "cancel": 2,
    "approve": 1,
    "release": 1,
    "fork": 1,
    "fork_onto": 1,
    "undo": 1,
    "apply": 1,
    "discard": 1,
    "close": 1,
    "delete": 1,
    "evict": 4,
    "restart": 2,
}


@dataclass(frozen=True)
class Step:
    name: str  # This is a method of `User`.
    session: str
    other: str  # This is the second session of a fork.
    rng: random.Random  # This decides the step's details.
    points: int = 0
    yields: int = 0

    def __str__(self):
        return f"{self.name} in {self.session}, after {self.points} points and {self.yields} yields"


@dataclass(frozen=True)
class Round:
    state: str
    steps: list[Step]


def choose_rounds(seed, count):
    rng = random.Random(seed)
    sessions = ["a", "b", "c"]
    rounds = []
    for number in range(count):
        session = rng.choice(sessions)
        others = [each for each in sessions if each != session]
        new_session = f"fork{number}"
        state = rng.choice([*FIRST_STEPS, "idle in a worktree"])
        steps = [Step(rng.choice(FIRST_STEPS[state]), session, new_session, _derived(rng))]
        for name in rng.choices(list(LATER_STEPS), list(LATER_STEPS.values()), k=rng.randint(1, 4)):
            target = session if rng.random() < 0.85 else rng.choice(others)
            other = new_session if name == "fork" else rng.choice(others)
            points = rng.choice([0, 1, 2, 3, 4, 5, rng.randint(6, 20)])
            steps.append(Step(name, target, other, _derived(rng), points, yields=rng.choice([0, 0, 3, 10, 40])))
        if any(step.name == "fork" for step in steps):
            sessions[rng.randrange(len(sessions))] = new_session
        rounds.append(Round(state, steps))
    return rounds


def _derived(rng):
    """Each step draws from a generator of its own, so that the order in which steps run changes no choice."""
    return random.Random(rng.getrandbits(32))


class Points:
    """Counts the daemon's calls to the workspace and to git, where a request has to wait halfway."""

    def __init__(self):
        self.passed = 0
        self.changed = Signal()

    @contextmanager
    def counting(self):
        def counted(function):
            async def call(*arguments, **options):
                self.passed += 1
                self.changed.notify()
                return await function(*arguments, **options)

            return call

        with (
            patch.object(Git, "run", counted(Git.run)),
            patch.object(LocalWorkspaces, "call", counted(LocalWorkspaces.call)),
        ):
            yield


class Host:
    """Keeps one daemon running, and replaces it on request."""

    def __init__(self, world, nursery):
        self._world = world
        self._nursery = nursery
        self._lock = trio.Lock()  # A daemon's own sweeps overlap neither each other nor its stop.

    async def start(self):
        self._stop = trio.Event()
        self._stopped = trio.Event()
        self.daemon = await self._nursery.start(self._serve)

    async def stop(self):
        self._stop.set()
        await self._stopped.wait()

    async def restart(self):
        async with self._lock:
            await self.stop()
            await self.start()

    async def sweep(self):
        async with self._lock:
            await self.daemon.router.sweep()

    async def _serve(self, task_status):
        async with self._world.daemon() as daemon:
            task_status.started(daemon)
            await self._stop.wait()
        self._stopped.set()


class User:
    """Takes the steps. The client sends a command again, with its `command_id`, if a restart has lost the answer."""

    def __init__(self, client, host, project_id, prompts, trace):
        self._client = client
        self._host = host
        self._project_id = project_id
        self._prompts = prompts
        self._trace = trace

    async def call(self, request):
        """Gives the result, or None for a refusal that the request may get."""
        try:
            return await self._client.call(request)
        except ServiceError as error:
            self._trace.append(f"      {request.method} was refused: {error.code}: {error}")
            if error.code not in REFUSALS.get(type(request), ()):
                raise
            return None

    def _ref(self, session):
        return SessionRef(self._project_id, session)

    async def _view(self, session):
        return await self.call(wire.sessions.GetSession(self._ref(session)))

    # Before and after the rounds

    async def bring_into(self, state, step):
        """Bring the step's session into that state."""
        session = step.session
        rng = step.rng
        if state == "as it is":
            return
        await self.finish_runs(session)
        if state == "deleted":
            await self.discard(step)
            await self.delete(step)
        elif state == "idle":
            await self.discard(step)
            await self.run_to_its_end(self._prompts.new(session, rng))
        elif state == "idle in a worktree":
            await self.run_to_its_end(self._prompts.new(session, rng), worktree=True)
        elif state == "held":
            prompt = self._prompts.new(session, rng, asks=False, is_held=True)
            await self._submit(prompt)
            while not prompt.hold.reached.is_set():
                await _poll()
        elif state == "asking":
            await self._submit(self._prompts.new(session, rng, asks=True, is_held=False))
            while (await self._view(session)).status != "waiting_approval":
                await _poll()

    async def run_to_its_end(self, prompt, **options):
        await self._submit(prompt, **options)
        await self.finish_runs(prompt.session)

    async def finish_runs(self, session):
        self._prompts.release(session)
        while view := await self._view(session):
            if not view.active_turn_id and not view.queued_turn_ids:
                return
            if view.status == "waiting_approval":
                await self._allow(session, view.active_turn_id)
            await _poll()

    async def _submit(self, prompt, **options):
        """The model says nothing until we have seen which folder the session shows for the run."""
        ref = self._ref(prompt.session)
        mode = "ask" if prompt.asks else "workspace"
        submitted = await self.call(wire.turns.SubmitTurn(ref, prompt.text, mode=mode, **options))
        if submitted is None:
            return
        prompt.run_id = submitted.turn_id
        shown = await self.call(wire.sessions.ListTurns(ref))
        run = await self.call(wire.runs.GetRun(self._project_id, prompt.run_id))
        if run and not run.ended_at_ms:  # Otherwise the folder may have changed since the run was cancelled.
            self._prompts.show(prompt, shown.worktree)
        self._trace.append(f"      accepted: {prompt}")

    async def _allow(self, session, run_id):
        if asked := await self.call(wire.turns.GetApproval(self._ref(session), run_id)):
            decisions = [events.Decision("allow_once") for _ in asked.actions]
            await self.call(wire.turns.ResumeTurn(self._ref(session), run_id, decisions, asked.question))

    async def _close_worktree(self, request, closing):
        daemon = self._host.daemon
        if await self.call(request):
            self._prompts.note_closings(request.thread, {closing})
        elif self._host.daemon is not daemon:
            # It may have happened all the same: a restart lost its answer, and then a delete took its receipt.
            self._prompts.note_closings(request.thread, {"apply", "discard"})

    # The steps

    async def submit(self, step):
        await self._submit(self._prompts.new(step.session, step.rng))

    async def submit_in_worktree(self, step):
        await self._submit(self._prompts.new(step.session, step.rng), worktree=True, queue=step.rng.random() < 0.5)

    async def queue(self, step):
        await self._submit(self._prompts.new(step.session, step.rng), queue=True)

    async def steer(self, step):
        view = await self._view(step.session)
        if view and view.active_turn_id:
            await self.call(wire.turns.SteerTurn(self._ref(step.session), view.active_turn_id, "Take care."))

    async def cancel(self, step):
        view = await self._view(step.session)
        if view and view.active_turn_id:
            run_id = step.rng.choice([view.active_turn_id, *view.queued_turn_ids])
            await self.call(wire.turns.CancelTurn(self._ref(step.session), run_id))

    async def approve(self, step):
        view = await self._view(step.session)
        if view and view.active_turn_id:
            await self._allow(step.session, view.active_turn_id)

    async def release(self, step):
        self._prompts.release(step.session)

    async def fork(self, step):
        await self.call(wire.sessions.ForkSession(self._ref(step.session), thread_id=step.other))

    async def fork_onto(self, step):
        await self.call(wire.sessions.ForkSession(self._ref(step.other), thread_id=step.session))

    async def undo(self, step):
        request = wire.workspace.Revert(self._ref(step.session), conversation=step.rng.random() < 0.3)
        try:
            undone = await self.call(request)
        except ConnectionLost:  # An undo is never sent twice, so nobody knows what it has done.
            self._prompts.note_undone(prompt.file for prompt in self._prompts)
        else:
            if undone:
                self._prompts.note_undone(file.path for file in undone.files)

    async def apply(self, step):
        await self._close_worktree(wire.workspace.ApplyWorktree(self._ref(step.session)), "apply")

    async def discard(self, step):
        await self._close_worktree(wire.workspace.DiscardWorktree(self._ref(step.session)), "discard")

    async def close(self, step):
        await self.call(wire.sessions.CloseSession(self._ref(step.session), cancel_active=step.rng.random() < 0.7))

    async def delete(self, step):
        if await self.call(wire.sessions.DeleteSession(self._ref(step.session))):
            self._prompts.note_deleted(step.session)

    async def evict(self, step):
        await self._host.sweep()

    async def restart(self, step):
        await self._host.restart()


async def _poll():
    """Runs wait for the model's threads and for processes, which no virtual clock can drive."""
    await trio.sleep(0.005)


async def _overlap(steps, user, points, trace):
    """A step stops waiting for its points once no other step is under way, since they might never come."""
    points_before = points.passed
    under_way = []

    async def take(step):
        while under_way and points.passed < points_before + step.points:
            await points.changed.wait()
        if step not in under_way:
            under_way.append(step)
        for _ in range(step.yields):
            await trio.lowlevel.checkpoint()
        trace.append(f"    {step}")
        await getattr(user, step.name)(step)
        under_way.remove(step)
        points.changed.notify()

    under_way.append(steps[0])
    async with trio.open_nursery() as nursery:
        for step in steps:
            nursery.start_soon(take, step)


async def _play(world, host, rounds, points, trace):
    prompts = Prompts(world.work)
    world.model.otherwise = prompts.reply
    world.model.keeps_requests = False
    checks.keep_copies_of_events(world)
    async with world.connect() as client:
        project = await client.call(wire.projects.RegisterProject(str(world.work)))
        user = User(client, host, project.project_id, prompts, trace)

        async def check_folders():
            listed = await user.call(wire.sessions.ListSessions(project.project_id, limit=100))
            assert listed.next_offset is None
            checks.check_worktrees(world, listed.items)
            checks.check_writes(world, prompts)

        # The first command starts what a daemon then keeps, such as the supervisor.
        await user.run_to_its_end(prompts.new("a", random.Random(0), tool="shell"))
        await checks.evict_everything(host)
        baseline = checks.held_resources(world)

        for number, each in enumerate(rounds):
            first = each.steps[0]
            trace.append(f"  round {number}, with {first.session} {each.state}")
            with trio.fail_after(PATIENCE_S * 2):
                await user.bring_into(each.state, first)
                await check_folders()
                await _overlap(each.steps, user, points, trace)
                await check_folders()

        trace.append("  the end")
        with trio.fail_after(PATIENCE_S * 2):
            for session in {prompt.session for prompt in prompts}:
                await user.finish_runs(session)
        await check_folders()
        await checks.check_endings(world, user, project.project_id, prompts)
        await checks.evict_everything(host)
        await checks.check_nothing_beyond(baseline, lambda: checks.held_resources(world))


async def run_overlaps(world, seed, rounds):
    """Raises if a check fails, with the seed and the steps so far as a note."""
    world.write("README", "A project.\n")
    world.commit()
    trace = [f"Seed {seed}, with {rounds} rounds:"]
    points = Points()
    before = checks.all_resources()
    try:
        with points.counting(), patch("synapse.runtime.sessions.router.IDLE_AFTER_S", 0):
            async with open_background() as nursery:
                host = Host(world, nursery)
                await host.start()
                await _play(world, host, choose_rounds(seed, rounds), points, trace)
                await host.stop()
        await checks.check_nothing_beyond(before, checks.all_resources)
        assert not checks.logged_errors(world)
    except Exception as error:
        error.add_note("\n".join([*trace, checks.logged_errors(world)]))
        raise
