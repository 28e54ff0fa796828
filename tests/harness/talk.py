"""One session, driven through the real client."""

import time
from contextlib import asynccontextmanager, contextmanager

import pytest
import trio

from synapse.client import ServiceError, events, wire
from synapse.workspace.changes.filetimes import file_clock_ns
from tests.harness.script import Hold
from tests.harness.world import PATIENCE_S, until


class Talk:
    """A client that follows one session, and scripts the model's replies to it."""

    def __init__(self, world, client, ref, watch):
        self.world = world
        self.client = client
        self.ref = ref
        self.events = []  # all that `until` has read so far
        self.turn_id = None  # the id of the latest run
        self._watch = watch

    async def call(self, request_type, *arguments, **options):
        """Make a request whose first field is this session."""
        return await self.client.call(request_type(self.ref, *arguments, **options))

    async def begin(self, *replies, text="go", **options):
        """Script the model's replies, submit a prompt, and give the run's id without waiting for the run."""
        self.world.model.script(*replies)
        self.turn_id = (await self.call(wire.turns.SubmitTurn, text, **options)).turn_id
        return self.turn_id

    async def until(self, payload_type):
        """Read events up to the next of that type, and give its payload. A run that fails first fails the test."""
        with trio.fail_after(PATIENCE_S):
            async for event in self._watch:
                self.events.append(event)
                payload = event.decode()
                if isinstance(payload, payload_type):
                    return payload
                assert not isinstance(payload, events.TurnFailed), payload.error
        raise AssertionError("the session closed")

    async def turn(self, *replies, **options):
        """Submit a prompt, and give the next ending."""
        await self.begin(*replies, **options)
        return await self.until(events.Ending)

    async def results(self, *calls, **options):
        """Have the model make these calls in one reply, and give their results in order."""
        ending = await self.turn(list(calls), "done", **options)
        assert ending.status == "completed"
        return sorted(self.seen(events.ToolFinished), key=lambda result: int(result.item_id[1:]))

    async def result(self, call, **options):
        [result] = await self.results(call, **options)
        return result

    @asynccontextmanager
    async def between(self, first, second):
        """The block runs while the model thinks about its second reply."""
        hold = Hold()
        await self.begin(first, [hold, second])
        await until(hold.reached.is_set)
        await _let_the_file_clock_tick()
        yield
        await _let_the_file_clock_tick()
        hold.released.set()
        await self.until(events.TurnCompleted)

    async def decide(self, *kinds, message=None):
        """Answer the pending approval, with one kind of decision for each of its calls."""
        await self.call(wire.turns.ResumeTurn, self.turn_id, [events.Decision(kind, message) for kind in kinds])

    async def cancel(self):
        return await self.call(wire.turns.CancelTurn, self.turn_id)

    async def view(self):
        return await self.call(wire.sessions.GetSession)

    async def history(self, **options):
        page = await self.call(wire.sessions.ReadHistory, **options)
        return [(entry.kind, entry.text) for entry in page.events]

    def seen(self, payload_type):
        """Give the payloads of that type that have been read of the latest run."""
        payloads = (event.decode() for event in self.events if event.turn_id == self.turn_id)
        return [payload for payload in payloads if isinstance(payload, payload_type)]

    def kinds(self):
        """Give the kind of each event that has been read of the latest run."""
        return [event.kind for event in self.events if event.turn_id == self.turn_id]


async def _let_the_file_clock_tick():
    """File times are coarse, so wait until a new one would be later than all that has happened."""
    now = time.time_ns()
    await until(lambda: file_clock_ns() > now)


@asynccontextmanager
async def open_talk(world, earlier=None, ref=None, **options):
    """Connect, and follow a new session, or the session `ref`, or that of `earlier` from where it left off."""
    async with world.connect(**options) as client:
        if ref is None:
            ref = earlier.ref if earlier else await client.new_session(world.work)
        await client.call(wire.sessions.OpenSession(ref))
        cursor = earlier.events[-1].sequence if earlier and earlier.events else 0
        async with client.watch(ref, cursor) as watch:
            talk = Talk(world, client, ref, watch)
            if earlier:
                talk.events = list(earlier.events)
                talk.turn_id = earlier.turn_id
            yield talk


@contextmanager
def refused(code, match=None):
    """Expect the daemon to refuse the block's request with that error code."""
    with pytest.raises(ServiceError, match=match) as caught:
        yield
    assert caught.value.code == code, caught.value
