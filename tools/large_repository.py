"""Times search, an edit and a command in repositories of growing size: `python -m tools.large_repository`."""

import statistics
import time

import trio

from tests.harness.script import call, edit, shell
from tests.harness.talk import open_talk
from tools.scratch import scratch_world

SIZES = 500, 5_000, 50_000
STEPS = 20
SETTLE_S = 0.5  # a scan reads very fresh files again


async def turn_ms(talk, *replies):
    started = time.perf_counter()
    await talk.turn(*replies, "done")
    return (time.perf_counter() - started) * 1000


async def measure(world):
    async def median(make_replies):
        return statistics.median([await turn_ms(talk, *make_replies(number)) for number in range(5)])

    async with open_talk(world) as talk:
        await talk.turn()
        first = await turn_ms(talk, shell("true"))
        one = await median(lambda _: [shell("true")])
        return {
            "grep": await median(lambda _: [call("grep", pattern="value_77 =")]),
            "glob": await median(lambda _: [call("glob", pattern="file77.py")]),
            "edit": await median(lambda number: [edit(f"pkg0/file{number}.py", "value_", "edited_")]),
            "first turn with a command": first,
            "later such turns": one,
            "each further command": (await median(lambda _: [shell("true")] * (STEPS + 1)) - one) / STEPS,
        }


def fill(world, size):
    for number in range(size):
        world.write(f"pkg{number // 100}/file{number}.py", f"value_{number} = 1\n" + "# filler line\n" * 150)
    world.commit()
    time.sleep(SETTLE_S)


def main():
    for size in SIZES:
        with scratch_world() as world:
            fill(world, size)
            with world.daemon_process():
                found = trio.run(measure, world)
        print(f"{size:>6} files:", "; ".join(f"{name} {ms:.1f} ms" for name, ms in found.items()), flush=True)


if __name__ == "__main__":
    main()
