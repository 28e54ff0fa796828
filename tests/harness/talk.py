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
    def __init__(self, world, client, ref, watch):
        self.world, self.client, self.ref, self._watch = world, client, ref, watch
        self.events, self.turn_id = [], None

    async def call(self, request_type, *arguments, **options):
        return await self.client.call(request_type(self.ref, *arguments, **options))

    async def begin(self, *replies, text="go", **options):
        self.world.model.script(*replies)
        self.turn_id = (await self.call(wire.turns.SubmitTurn, text, **options)).turn_id
        return self.turn_id

    async def until(self, payload_type):
        with trio.fail_after(PATIENCE_S):
            async for event in self._watch:
                self.events.append(event)
                if isinstance(payload := event.decode(), payload_type):
                    return payload
                assert not isinstance(payload, events.TurnFailed), payload.error
        raise AssertionError("the session closed")

    async def turn(self, *replies, **options):
        await self.begin(*replies, **options)
        return await self.until(events.Ending)

    async def results(self, *calls, **options):
        """Have the model make these calls in one reply, and give their results in order."""
        assert (await self.turn(list(calls), "done", **options)).status == "completed"
        return sorted(self.seen(events.ToolFinished), key=lambda result: int(result.item_id[1:]))

    async def result(self, call, **options):
        [result] = await self.results(call, **options)
        return result

    @asynccontextmanager
    async def between(self, first, second):
        """The block runs while the model thinks about its second reply."""
        await self.begin(first, [hold := Hold(), second])
        await until(hold.reached.is_set)
        now = time.time_ns()
        await until(lambda: file_clock_ns() > now)  # file times are coarse
        yield
        now = time.time_ns()
        await until(lambda: file_clock_ns() > now)
        hold.released.set()
        await self.until(events.TurnCompleted)

    async def decide(self, *kinds, message=None):
        await self.call(wire.turns.ResumeTurn, self.turn_id, [events.Decision(kind, message) for kind in kinds])

    async def cancel(self):
        return await self.call(wire.turns.CancelTurn, self.turn_id)

    async def view(self):
        return await self.call(wire.sessions.GetSession)

    async def history(self, **options):
        return [(entry.kind, entry.text) for entry in (await self.call(wire.sessions.ReadHistory, **options)).events]

    def seen(self, payload_type):
        """Of the latest turn."""
        payloads = (event.decode() for event in self.events if event.turn_id == self.turn_id)
        return [payload for payload in payloads if isinstance(payload, payload_type)]

    def kinds(self):
        return [event.kind for event in self.events if event.turn_id == self.turn_id]


@asynccontextmanager
async def open_talk(world, earlier=None, ref=None, **options):
    """A new session or, on a new connection, the one that `earlier` followed, from where it was."""
    async with world.connect(**options) as client:
        ref = ref or (earlier.ref if earlier else await client.new_session(world.work))
        await client.call(wire.sessions.OpenSession(ref))
        async with client.watch(ref, earlier.events[-1].sequence if earlier and earlier.events else 0) as watch:
            talk = Talk(world, client, ref, watch)
            if earlier:
                talk.events, talk.turn_id = list(earlier.events), earlier.turn_id
            yield talk


@contextmanager
def refused(code, match=None):
    with pytest.raises(ServiceError, match=match) as caught:
        yield
    assert caught.value.code == code, caught.value
