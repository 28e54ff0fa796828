"""Times audited timeline pages over 32 connections: `python -m tools.timeline_load`.

The client writes HTTP by hand, because a real one would be slower than the daemon.
"""

import time

import trio

from tests.harness.http import issue
from tests.harness.talk import open_talk
from tools.scratch import scratch_world

SECONDS = 5
CONNECTIONS = 32
# This gives a run further events, which are numbered from 100 up to a limit.
ADD_EVENTS = """WITH RECURSIVE n(i) AS (SELECT 100 UNION ALL SELECT i + 1 FROM n WHERE i < 100099)
    INSERT INTO events SELECT session_id, i, i, id, 'notice', 0, created_us, 'system', '{}'
    FROM runs, n WHERE id = ? AND i < ?"""


async def read_response(stream):
    response = b""
    while b"nextAfterSequence" not in response:  # This is the body's last field.
        data = await stream.receive_some()
        assert data, f"the connection closed after {response}"
        response += data
        assert response.startswith(b"HTTP/1.1 200"), response
    return response


async def requests_a_second(port, secret, path):
    request = f"GET /api/v3{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {secret}\r\n\r\n".encode()
    end = time.monotonic() + SECONDS
    answered = 0

    async def keep_asking():
        nonlocal answered
        while time.monotonic() < end:
            async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
                while time.monotonic() < end:
                    await stream.send_all(request)
                    response = await read_response(stream)
                    answered += 1
                    if b"connection: close" in response:
                        break

    async with trio.open_nursery() as nursery:
        for _ in range(CONNECTIONS):
            nursery.start_soon(keep_asking)
    return answered / SECONDS


async def time_page(world, place, *, sequence_limit, after_sequence):
    async with open_talk(world) as talk:
        await talk.turn()
        project_id = talk.ref.project_id
        secret = await issue(talk.client, project_id, "run.read", name=talk.turn_id)
    world.sql(ADD_EVENTS, talk.turn_id, sequence_limit)
    path = f"/projects/{project_id}/runs/{talk.turn_id}/events?after_sequence={after_sequence}"
    rate = await requests_a_second(world.port, secret, path)
    print(f"32 events at {place}: {rate:.0f} requests a second")


async def main():
    with scratch_world() as world, world.daemon_process():
        await time_page(world, "the start of a short run", sequence_limit=140, after_sequence=0)
        await time_page(world, "the end of 100,000 events", sequence_limit=100_100, after_sequence=100_060)


if __name__ == "__main__":
    trio.run(main)
