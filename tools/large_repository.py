"""Times search, an edit and a command in repositories of growing size: `python -m tools.large_repository`."""

import statistics
import time

import trio

from tests.harness.script import call, edit, shell
from tests.harness.talk import open_talk
from tools.measures import timed
from tools.scratch import scratch_world

FILE_COUNTS = (500, 5_000, 50_000)
REPEATS = 5
FURTHER_COMMANDS = 20
SETTLE_S = 0.5  # A scan reads very fresh files a second time, which would distort the figures.


def fill_repository(world, file_count):
    for number in range(file_count):
        world.write(f"pkg{number // 100}/file{number}.py", f"value_{number} = 1\n" + "# filler line\n" * 150)
    world.commit()
    time.sleep(SETTLE_S)


async def median_ms(talk, turns):
    """Each turn is a list of tool calls, which the model makes one after another."""
    times_ms = []
    for calls in turns:
        with timed(times_ms):
            await talk.turn(*calls, "done")
    return statistics.median(times_ms)


async def measure(world):
    command = shell("true")
    edits = [[edit(f"pkg0/file{number}.py", "value_", "edited_")] for number in range(REPEATS)]
    async with open_talk(world) as talk:
        await talk.turn()
        first_command_ms = await median_ms(talk, [[command]])
        one_command_ms = await median_ms(talk, [[command]] * REPEATS)
        grep_ms = await median_ms(talk, [[call("grep", pattern="value_77 =")]] * REPEATS)
        glob_ms = await median_ms(talk, [[call("glob", pattern="file77.py")]] * REPEATS)
        edit_ms = await median_ms(talk, edits)
        many_commands_ms = await median_ms(talk, [[command] * (1 + FURTHER_COMMANDS)] * REPEATS)
    return {
        "grep": grep_ms,
        "glob": glob_ms,
        "edit": edit_ms,
        "first turn with a command": first_command_ms,
        "later such turns": one_command_ms,
        "each further command": (many_commands_ms - one_command_ms) / FURTHER_COMMANDS,
    }


def main():
    for file_count in FILE_COUNTS:
        with scratch_world() as world:
            fill_repository(world, file_count)
            with world.daemon_process():
                times_ms = trio.run(measure, world)
        figures = "; ".join(f"{name} {ms:.1f} ms" for name, ms in times_ms.items())
        print(f"{file_count:>6} files: {figures}", flush=True)


if __name__ == "__main__":
    main()
