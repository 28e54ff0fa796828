"""Pictures that a client uploads and attaches to a prompt."""

import pytest

from synapse.contract.values import now_us
from synapse.contract.wire import attachments as wire
from synapse.contract.wire import sessions
from synapse.store.store import Store
from synapse.store.tables.attachments import drop_abandoned_uploads
from tests.harness import pictures
from tests.harness.talk import open_talk, refused
from tests.harness.world import until

pytestmark = [pytest.mark.both_ports, pytest.mark.both_stores]

LARGE = pictures.PNG + bytes(range(256)) * 2000


async def test_an_upload_outlives_a_restart_and_its_forks_parent(world):
    async with world.daemon(), open_talk(world) as talk:
        attached = await talk.client.attach(talk.ref, LARGE, "shot.png")
        await talk.turn(attachment_refs=[attached])
        fork = (await talk.call(sessions.ForkSession)).session
        await talk.call(sessions.DeleteSession)

    async with world.daemon(), open_talk(world, ref=fork) as talk:
        chunk = await talk.client.call(wire.ReadAttachment(wire.AttachmentRef(fork, attached), 300_000, 262_144))
        assert chunk.data_base64 == LARGE[300_000:]
        assert chunk.eof
        assert chunk.metadata.display_name == "shot.png"
        assert (await talk.call(sessions.ReadHistory)).events[0].attachments[0].size == len(LARGE)

        await talk.begin()
        await until(lambda: len(world.model.requests) == 2)
    assert pictures.count_in(world.model.requests[-1], LARGE) == 1


async def test_refusals(daemon, talk, client):
    with refused("attachment_too_large"):
        await talk.call(wire.BeginAttachment, 4_000_001, "image/png")
    with refused("attachment_unsafe"):
        await talk.call(wire.BeginAttachment, 4, "image/svg+xml")

    # A chunk must follow the last one, and stay within the announced size.
    ref = (await talk.call(wire.BeginAttachment, 4, "image/jpg")).ref
    with refused("attachment_conflict"):
        await client.call(wire.AppendAttachment(ref, 1, b"x"))
    with refused("attachment_too_large"):
        await client.call(wire.AppendAttachment(ref, 0, b"12345"))

    # What is no picture can be neither finished nor used.
    await client.call(wire.AppendAttachment(ref, 0, b"text"))
    with refused("attachment_unsafe"):
        await client.call(wire.FinishAttachment(ref, 4, "image/jpeg"))
    with refused("attachment_conflict"):
        await talk.begin(attachment_refs=[ref.attachment_id])
    assert (await client.call(wire.AbortAttachment(ref))).removed
    assert not (await client.call(wire.AbortAttachment(ref))).removed

    # An upload that is left unfinished for an hour is dropped.
    ref = (await talk.call(wire.BeginAttachment, 4, "image/png")).ref
    await drop_abandoned_uploads(daemon.capabilities[Store], now_us() + 3601 * 10**6)
    with refused("attachment_not_found"):
        await client.call(wire.StatAttachment(ref))


def test_the_command_takes_pictures(world):
    world.write("a.png", pictures.PNG)
    assert world.synapse("run", "--image", "a.png", "look").returncode == 0
    assert pictures.count_in(world.model.requests[0]) == 1

    world.write("notes.txt", "text")
    done = world.synapse("run", "--image", "notes.txt", "look")
    assert done.returncode == 2
    assert "notes.txt is no PNG" in done.stderr
