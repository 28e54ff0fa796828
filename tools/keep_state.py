"""Writes a state directory with this release, which the tests of later ones must open: `python -m tools.keep_state`.

Beside it goes `facts.json`, with the answers that this release gave to some requests. Later ones must give the same.
"""

import json
import shutil
from pathlib import Path

import msgspec
import trio

from synapse import __version__
from synapse.client import events, wire
from tests.harness.http import issue
from tests.harness.pictures import PNG
from tests.harness.script import Hold, Refuse, Think, call, edit, shell, write
from tests.harness.talk import open_talk
from tools.scratch import scratch_world

FOLDER = Path(__file__).parents[1] / "tests/store/released" / __version__
LEFT_OUT = ("daemon.*", "last-url", "token", "scratch", "caches", "blank.git")


async def finish_varied_runs(talk):
    """Leaves a picture, reasoning, a failure, a sub-agent, an edit and a check. Gives the picture's id."""
    picture_id = await talk.client.attach(talk.ref, PNG, "shot.png")
    await talk.turn([Think("hm"), "Grüße, 世界"], text="hello", attachment_refs=[picture_id])
    await talk.turn(Refuse(400, "refused"))
    await talk.turn([call("task", prompt="look around")], "nothing here", "done")
    await talk.turn([edit("notes.txt", "before", "after"), shell("echo ran")], "edited", until="true")
    return picture_id


async def leave_waiting_for_approval(talk):
    await talk.begin([write("asked.txt", "allowed")], mode="ask")
    await talk.until(events.TurnWaitingApproval)


async def leave_in_mid_reply(talk):
    await talk.begin(["half", Hold()])
    await talk.until(events.AnswerDelta)


async def add_paused_schedule(client, project_id):
    run = wire.runs.StartRun(project_id, "nightly")
    schedule = await client.call(wire.unattended.AddSchedule("0 3 * * *", "UTC", run))
    await client.call(wire.unattended.PauseSchedule(project_id, schedule.schedule_id))


async def use_daemon(world):
    """Stores one of everything, and gives the content of `facts.json`."""
    world.write("notes.txt", "before\n")
    world.commit()
    async with world.daemon(), open_talk(world) as talk, open_talk(world) as asking, open_talk(world) as cut_off:
        client = talk.client
        project_id = talk.ref.project_id
        picture_id = await finish_varied_runs(talk)
        fork = await talk.call(wire.sessions.ForkSession)
        await leave_waiting_for_approval(asking)
        await leave_in_mid_reply(cut_off)
        await add_paused_schedule(client, project_id)
        secret = await issue(client, project_id, "run.read")
        requests = [
            wire.sessions.ReadHistory(talk.ref),
            wire.sessions.ReadHistory(fork.session),
            wire.runs.GetRun(project_id, talk.turn_id),
            wire.runs.ListRunEvents(project_id, talk.turn_id),
            wire.attachments.ReadAttachment(wire.attachments.AttachmentRef(talk.ref, picture_id)),
            wire.turns.GetApproval(asking.ref, asking.turn_id),
            wire.unattended.ListSchedules(),
            wire.access.ListTokens(),
        ]
        answers = [(request.method, request, await client.call(request)) for request in requests]
    return {
        "work": str(world.work),
        "model": world.model.url,
        "secret": secret,
        "talk": talk.ref,
        "asking": asking.ref,
        "cut_off": cut_off.ref,
        "answers": answers,
    }


def main():
    with scratch_world() as world:
        facts = trio.run(use_daemon, world)
        # This fails if the folder exists, and that is meant: a released one is never replaced.
        shutil.copytree(world.state.path, FOLDER / "state", ignore=shutil.ignore_patterns(*LEFT_OUT))
        (FOLDER / "facts.json").write_text(json.dumps(msgspec.to_builtins(facts), indent=1) + "\n")


if __name__ == "__main__":
    main()
