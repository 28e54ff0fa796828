"""The unreliable model, the people who use the sessions, and the network between them and the daemon."""

import itertools
import time
from contextlib import contextmanager, suppress

import trio

from synapse.client import ServiceError, events, wire
from tests.harness.script import Cut, Refuse, Think, call, shell

SLEEP = "sleep 0.0404"  # by which left-over processes are found


def unreliable_model(chance):
    numbers = itertools.count()

    def stream(number, plan):
        yield Think("hm")
        for word in range(8):
            time.sleep(0.01)
            yield f"{number}.{word} "
        yield from plan

    def reply(request):
        number, roll = next(numbers), chance.random()
        command = shell(f"echo m{number} >> effects; setsid {SLEEP} & {SLEEP}; wait")
        if roll < 0.05:
            return Refuse(503, headers={"retry-after-ms": "1"})
        plans = {0.1: [Cut()], 0.2: [call("task", prompt=f"job {number}")], 0.55: [command], 1: []}
        return stream(number, next(plan for limit, plan in plans.items() if roll < limit))

    return reply


async def drive(client, ref, chance, seen, is_over):
    """Submit turn after turn, and now and then queue, steer or cancel. Approve whatever is asked."""

    async def submit():
        text = f"prompt {ref.thread_id} {next(numbers)}"
        turn = await client.call(wire.turns.SubmitTurn(ref, text, queue=True, mode=chance.choice(["workspace", "ask"])))
        seen.accepted.append((turn.turn_id, text))
        open_turns.add(turn.turn_id)

    async def meddle(turn_id):
        text, roll = f"steering {ref.thread_id} {next(numbers)}", chance.random()
        if roll < 0.05:
            await client.call(wire.turns.CancelTurn(ref, turn_id))
        elif roll < 0.15:
            await client.call(wire.turns.SteerTurn(ref, turn_id, text))
            seen.accepted.append((turn_id, text))
        elif roll < 0.2 and len(open_turns) < 3 and not is_over():
            await submit()

    numbers, open_turns = itertools.count(), set()
    async with client.watch(ref) as watch:
        await submit()
        async for event in watch:
            with suppress_codes("no_active_turn", "turn_mismatch", "steering_unavailable"):
                match event.decode():
                    case events.ApprovalRequired(actions=actions, question=question):
                        answers = [events.Decision("allow_once")] * len(actions)
                        await client.call(wire.turns.ResumeTurn(ref, event.turn_id, answers, question))
                    case events.ModelCallStarted():
                        await meddle(event.turn_id)
                    case events.Ending():
                        open_turns.discard(event.turn_id)
                        if not open_turns and is_over():
                            return
                        if not open_turns:
                            await submit()


@contextmanager
def suppress_codes(*codes):
    try:
        yield
    except ServiceError as error:
        if error.code not in codes:
            raise


async def watch_all(client, ref, found, stall_s):
    async with client.watch(ref) as watch:
        async for event in watch:
            found.append(event)
            await trio.sleep(stall_s())


class Network:
    """A proxy on loopback that follows the daemon's port, and whose connections can be cut or stalled."""

    def __init__(self, find_port):
        self._find_port, self._connections, self._flowing_at = find_port, [], 0

    async def serve(self, near):
        with trio.CancelScope() as scope, suppress(OSError):
            self._connections.append(scope)
            async with (
                await trio.open_tcp_stream("127.0.0.1", self._find_port()) as far,
                trio.open_nursery() as nursery,
            ):
                nursery.start_soon(self._copy, near, far, scope)
                nursery.start_soon(self._copy, far, near, scope)
        self._connections.remove(scope)

    def disturb(self, chance):
        self._flowing_at = trio.current_time() + chance.choice([0, 0.5])
        for scope in self._connections:
            if chance.random() < 0.3:
                scope.cancel()

    async def _copy(self, source, sink, scope):
        with suppress(trio.BrokenResourceError):
            async for data in source:
                await trio.sleep_until(self._flowing_at)
                await sink.send_all(data)
        scope.cancel()
