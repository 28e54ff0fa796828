"""Writes a state directory with this release, for later ones to open: `python -m tools.keep_state`."""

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


async def use(world):
    world.write("notes.txt", "before\n"), world.commit()
    async with world.daemon(), open_talk(world) as talk, open_talk(world) as asking, open_talk(world) as cut_off:
        client, project_id = talk.client, talk.ref.project_id
        picture = await client.attach(talk.ref, PNG, "shot.png")
        await talk.turn([Think("hm"), "Grüße, 世界"], text="hello", attachment_refs=[picture])
        await talk.turn(Refuse(400, "refused"))
        await talk.turn([call("task", prompt="look around")], "nothing here", "done")
        await talk.turn([edit("notes.txt", "before", "after"), shell("echo ran")], "edited", until="true")
        fork = (await talk.call(wire.sessions.ForkSession)).session
        await asking.begin([write("asked.txt", "allowed")], mode="ask")
        await asking.until(events.TurnWaitingApproval)
        await cut_off.begin(["half", Hold()])
        await cut_off.until(events.AnswerDelta)
        nightly = wire.runs.StartRun(project_id, "nightly")
        schedule = await client.call(wire.unattended.AddSchedule("0 3 * * *", "UTC", nightly))
        await client.call(wire.unattended.PauseSchedule(project_id, schedule.schedule_id))
        secret = await issue(client, project_id, "run.read")
        questions = [
            *(wire.sessions.ReadHistory(each) for each in (talk.ref, fork)),
            wire.runs.GetRun(project_id, talk.turn_id),
            wire.runs.ListRunEvents(project_id, talk.turn_id),
            wire.attachments.ReadAttachment(wire.attachments.AttachmentRef(talk.ref, picture)),
            wire.turns.GetApproval(asking.ref, asking.turn_id),
            wire.unattended.ListSchedules(),
            wire.access.ListTokens(),
        ]
        answers = [(each.method, each, await client.call(each)) for each in questions]
    sessions = {"talk": talk.ref, "asking": asking.ref, "cut_off": cut_off.ref}
    return {"work": str(world.work), "model": world.model.url, "secret": secret, **sessions, "answers": answers}


if __name__ == "__main__":
    with scratch_world() as world:
        facts = trio.run(use, world)
        unwanted = shutil.ignore_patterns("daemon.*", "last-url", "token", "scratch", "caches", "blank.git")
        shutil.copytree(world.state.path, FOLDER / "state", ignore=unwanted)  # a released one is never replaced
        (FOLDER / "facts.json").write_text(json.dumps(msgspec.to_builtins(facts), indent=1) + "\n")
