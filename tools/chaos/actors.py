"""The unreliable model, the people who use the sessions, and the network between those and the daemon."""

import itertools
import time
from contextlib import contextmanager, suppress

import trio

from synapse.client import ServiceError, events, wire
from tests.harness.script import Cut, Refuse, Think, call, shell

SLEEP = "sleep 0.0404"  # A process that was left behind is found by this unusual command line.
MAX_OPEN_RUNS = 3


def unreliable_model(rng):
    """Gives a scripted model that refuses, breaks off, starts a sub-agent, runs a command, or just answers.

    Each command appends a mark of its own to the file `effects`, which shows later how often it ran.
    """
    numbers = itertools.count()

    def stream(number, *ending):
        yield Think("hm")
        for word in range(8):
            time.sleep(0.01)
            yield f"{number}.{word} "
        yield from ending

    def reply(request):
        number = next(numbers)
        roll = rng.random()
        if roll < 0.05:
            return Refuse(503, headers={"retry-after-ms": "1"})
        if roll < 0.1:
            return stream(number, Cut())
        if roll < 0.2:
            return stream(number, call("task", prompt=f"job {number}"))
        if roll < 0.55:
            return stream(number, shell(f"echo m{number} >> effects; setsid {SLEEP} & {SLEEP}; wait"))
        return stream(number)

    return reply


class User:
    """Submits one prompt after another, and now and then queues, steers or cancels. It approves whatever is asked."""

    def __init__(self, session, rng, observations, winding_down):
        self._session = session
        self._rng = rng
        self._observations = observations
        self._winding_down = winding_down
        self._numbers = itertools.count()  # They make each message unique.
        self._open_runs = set()

    async def work(self, client):
        """Returns when the round is winding down and this user's last run has ended."""
        async with client.watch(self._session) as watch:
            await self._submit(client)
            async for event in watch:
                with _unless_the_run_has_moved_on():
                    await self._react(client, event)
                if not self._open_runs and self._winding_down.is_set():
                    return

    async def _react(self, client, event):
        match event.decode():
            case events.ApprovalRequired(actions=actions, question=question):
                decisions = [events.Decision("allow_once") for _ in actions]
                await client.call(wire.turns.ResumeTurn(self._session, event.turn_id, decisions, question))
            case events.ModelCallStarted():
                await self._maybe_interfere(client, event.turn_id)
            case events.Ending():
                self._open_runs.discard(event.turn_id)
                if not self._open_runs and not self._winding_down.is_set():
                    await self._submit(client)

    async def _submit(self, client):
        text = f"prompt {self._session.thread_id} {next(self._numbers)}"
        mode = self._rng.choice(["workspace", "ask"])
        submitted = await client.call(wire.turns.SubmitTurn(self._session, text, queue=True, mode=mode))
        self._observations.accepted.append((submitted.turn_id, text))
        self._open_runs.add(submitted.turn_id)

    async def _maybe_interfere(self, client, run_id):
        roll = self._rng.random()
        if roll < 0.05:
            await client.call(wire.turns.CancelTurn(self._session, run_id))
        elif roll < 0.15:
            text = f"steering {self._session.thread_id} {next(self._numbers)}"
            await client.call(wire.turns.SteerTurn(self._session, run_id, text))
            self._observations.accepted.append((run_id, text))
        elif roll < 0.2 and len(self._open_runs) < MAX_OPEN_RUNS and not self._winding_down.is_set():
            await self._submit(client)


@contextmanager
def _unless_the_run_has_moved_on():
    """A user reacts to an event that may be old by now, so these refusals are to be expected."""
    try:
        yield
    except ServiceError as error:
        if error.code not in ("no_active_turn", "turn_mismatch", "steering_unavailable"):
            raise


class Watcher:
    """Keeps every event of a session. It stalls for two seconds after an event with the chance `stall_chance`."""

    def __init__(self, session, rng, winding_down, stall_chance):
        self.events = []
        self._session = session
        self._rng = rng
        self._winding_down = winding_down
        self._stall_chance = stall_chance

    async def work(self, client):
        async with client.watch(self._session) as watch:
            async for event in watch:
                self.events.append(event)
                stalls = self._rng.random() < self._stall_chance and not self._winding_down.is_set()
                await trio.sleep(2 if stalls else 0)


class FlakyProxy:
    """A TCP proxy on loopback whose connections can be cut or stalled. `find_port` says where each new one goes."""

    def __init__(self, find_port):
        self._find_port = find_port
        self._connections = []  # Each is the cancel scope of one connection.
        self._stalled_until = 0

    async def serve(self, client_stream):
        with trio.CancelScope() as connection, suppress(OSError):
            self._connections.append(connection)
            async with (
                await trio.open_tcp_stream("127.0.0.1", self._find_port()) as daemon_stream,
                trio.open_nursery() as nursery,
            ):
                nursery.start_soon(self._copy, client_stream, daemon_stream, connection)
                nursery.start_soon(self._copy, daemon_stream, client_stream, connection)
        self._connections.remove(connection)

    def disturb(self, rng):
        """Cuts some of the connections, and half of the time stalls the others."""
        self._stalled_until = trio.current_time() + rng.choice([0, 0.5])
        for connection in self._connections:
            if rng.random() < 0.3:
                connection.cancel()

    async def _copy(self, source, sink, connection):
        with suppress(trio.BrokenResourceError):
            async for data in source:
                await trio.sleep_until(self._stalled_until)
                await sink.send_all(data)
        connection.cancel()
