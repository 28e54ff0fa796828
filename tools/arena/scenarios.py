"""The scenarios.

Each gets `fresh`, which opens a new bench, and the dictionary `out`. It fills that with figures as it goes, so that
what was measured before a failure or a timeout is still reported.
"""

import asyncio
import json
import signal
import time
from functools import partial
from statistics import median

from drivers.base import Failure
from procs import disk_mb

SETTLE_S = 3
EXIT_PATIENCE_S = 15
STALL_S = 30


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


async def until(condition, seconds, what):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {seconds} s for {what}")
        await asyncio.sleep(0.05)


async def cold(fresh, out):
    """Takes the median of three starts, each with an empty HOME, and the sizes of the prompt and the install."""
    ready_s = []
    first_turn_s = []
    cpu_s = []
    for _ in range(3):
        async with fresh() as bench:
            driver = bench.driver
            ready = time.monotonic()
            turn = await bench.turn(await driver.new_session())
            ready_s.append(ready - driver.spawned)
            first_turn_s.append(turn.ended - driver.spawned)
            cpu_s.append(bench.tree.cpu_s())
        out.update(
            ready_s=median(ready_s),
            first_turn_s=median(first_turn_s),
            cpu_s=median(cpu_s),
            first_turn_runs_s=[round(seconds, 2) for seconds in first_turn_s],
        )
    request = turn.log["requests"][0]
    out.update(
        request_bytes=request["bytes"],
        tool_schema_bytes=request["tool_bytes"],
        tools=request["tools"],
        side_requests=turn.log["totals"]["side_requests"],
    )
    if driver.install_dir:
        out["install_mb"] = disk_mb(driver.install_dir)


async def memory(fresh, out):
    """Measures the memory of an idle daemon with one session, and with a hundred."""
    async with fresh() as bench:
        await bench.warm_session()
        await asyncio.sleep(SETTLE_S)
        out["idle_mb"] = bench.tree.pss_mb()
        started = time.monotonic()
        cpu = bench.tree.cpu_s()
        for count in range(2, 101):
            await bench.warm_session()
            out["sessions"] = count
            if count % 25 == 0:
                out[f"unsettled_mb_at_{count}"] = bench.tree.pss_mb()
        out["new_session_and_turn_ms"] = (time.monotonic() - started) * 1000 / 99
        out["cpu_ms_per_session"] = (bench.tree.cpu_s() - cpu) * 1000 / 99
        await asyncio.sleep(SETTLE_S)
        out["at_100_mb"] = bench.tree.pss_mb()
        out["per_session_mb"] = (out["at_100_mb"] - out["idle_mb"]) / 99
        out["processes"] = len(bench.tree.commands())


async def warm(fresh, out):
    """Times one-token turns in a session that is already loaded."""
    async with fresh() as bench:
        session = await bench.warm_session()
        await asyncio.sleep(1)
        cpu = bench.tree.cpu_s()
        turns = []
        for _ in range(30):
            turns.append(await bench.turn(session))
            await asyncio.sleep(0.1)  # Work that is left over from one turn must not be billed to the next.
        out.update(
            first_delta_ms=median(t.first_ms for t in turns),
            turn_ms=median(t.total_ms for t in turns),
            turn_p90_ms=percentile([t.total_ms for t in turns], 0.9),
            cpu_ms_per_turn=(bench.tree.cpu_s() - cpu) * 1000 / 30,
            pss_mb=bench.tree.pss_mb(),
        )


async def stream(fresh, out):
    """Times one answer of 20,000 deltas, which the model sends as fast as it can."""
    count = 20_000
    async with fresh() as bench:
        session = await bench.warm_session()
        await asyncio.sleep(1)
        cpu = bench.tree.cpu_s()
        try:
            turn = await bench.turn(session, say=count)
        finally:
            out["deltas_received"] = bench.driver.turns[session].text.count(";")
        out.update(
            wall_s=turn.total_ms / 1000,
            deltas_per_s=count * 1000 / turn.total_ms,
            cpu_us_per_delta=(bench.tree.cpu_s() - cpu) * 1e6 / count,
            client_events=len(turn.deltas),
            pss_mb=bench.tree.pss_mb(),
        )


async def tools(fresh, out):
    """Times a turn of many file reads and a turn of many commands, with one call in each step."""
    async with fresh() as bench:
        for kind, count in (("read", 50), ("shell", 20)):
            session = await bench.driver.new_session()
            await bench.turn(session, **{kind: 1})
            cpu = bench.tree.cpu_s()
            turn = await bench.turn(session, **{kind: count})
            if turn.log["results_ok"] != count:
                raise Failure(
                    f"{turn.log['results_ok']}/{count} {kind} results reached the model: {turn.log.get('bad_result')}"
                )
            out[f"{kind}_ms_per_step"] = turn.total_ms / count
            out[f"{kind}_cpu_ms_per_step"] = (bench.tree.cpu_s() - cpu) * 1000 / count
        out["pss_mb"] = bench.tree.pss_mb()


def delays_ms(turn):
    """Gives the delay of each of the model's deltas, however the peer batched them. Each holds its sending time."""
    pending = ""
    for arrived, text in turn.deltas:
        *words, pending = (pending + text).split(";")
        for word in words:
            yield arrived * 1000 - int(word[1:]) / 1000


async def concurrency(fresh, out, count):
    """Every session streams 300 deltas at 50 a second, which takes 6 s if the daemon adds nothing."""
    async with fresh() as bench:
        await bench.warm_session()
        sessions = []
        while len(sessions) < count:
            sessions.append(await bench.driver.new_session())
            out["opened"] = len(sessions)
        await asyncio.sleep(1)
        started = time.monotonic()
        cpu = bench.tree.cpu_s()
        turns = []
        errors = []

        async def run_turn(session):
            try:
                turn = await bench.begin(session, say=300, rate=50)
                await turn.done.wait()
                turns.append(turn)
            except Exception as error:
                errors.append(error)

        def received():
            begun = filter(None, map(bench.driver.turns.get, sessions))
            return sum(turn.text.count(";") for turn in begun)

        running = asyncio.gather(*map(run_turn, sessions), return_exceptions=True)
        try:
            await until(lambda: errors or received(), STALL_S, "any delta at all")
            await running
        finally:
            out.update(
                wall_s=time.monotonic() - started,
                cpu_s=bench.tree.cpu_s() - cpu,
                pss_mb=bench.tree.pss_mb(),
                deltas_received=received(),
                ended=len(turns),
            )
        good = []
        for turn in turns:
            try:
                await bench.verify(turn)
                good.append(turn)
            except Failure as error:
                errors.append(error)
        out["complete"] = len(good)
        if good:
            delays = [delay for turn in good for delay in delays_ms(turn)]
            out.update(
                delay_p50_ms=median(delays),
                delay_p99_ms=percentile(delays, 0.99),
                first_delta_p50_ms=median(t.first_ms for t in good),
                first_delta_max_ms=max(t.first_ms for t in good),
                peak_model_streams=good[-1].log["totals"]["peak_streams"],
            )
        if errors:
            raise Failure(f"{len(errors)} of {count} turns failed, the first with: {errors[0]}")


async def long_session(fresh, out):
    """Shows how a turn's time grows over 200 turns of one session."""
    async with fresh() as bench:
        await bench.warm_session()  # Turn 1 below must not pay for the daemon's start.
        session = await bench.driver.new_session()
        times = []
        cpu = bench.tree.cpu_s()
        for number in range(1, 201):
            turn = await bench.turn(session, say=16, width=128)
            times.append(turn.total_ms)
            request = turn.log["requests"][0]
            out.update(
                turns=number,
                turn_1_ms=times[0],
                turns_2_to_11_ms=median(times[1:11] or times),
                last_10_ms=median(times[-10:]),
                last_turn_ms=times[-1],
                last_request_bytes=request["bytes"],
                replies_in_last_request=request["replies_in_history"],
            )
        out.update(
            cpu_s=bench.tree.cpu_s() - cpu,
            pss_mb=bench.tree.pss_mb(),
            state_on_disk_mb=disk_mb(bench.driver.scratch),
        )


async def fault(fresh, out, how):
    """Signals the daemon alone, once during a shell call and once in the middle of an answer."""
    for moment in ("tool", "text"):
        async with fresh() as bench:
            await interrupt(bench, out.setdefault(f"during_{moment}", {}), how, moment)


async def idle_exit(fresh, out):
    """This is the control for `sigterm`: clients are connected, but no turn is running."""
    async with fresh() as bench:
        await bench.warm_session()
        await asyncio.sleep(1)
        signalled = time.monotonic()
        bench.driver.process.terminate()
        await until(lambda: bench.driver.process.returncode is not None, EXIT_PATIENCE_S, "the exit")
        out["exit_s"] = time.monotonic() - signalled


async def interrupt(bench, out, how, moment):
    """Sends the signal `how` during a turn, and reports what is left running and what a restart has kept."""
    driver = bench.driver
    tree = bench.tree
    session = await bench.warm_session()
    turn = await bench.begin(session, say=20, width=12, hang=moment)
    if moment == "tool":
        await until(lambda: tree.commands().count("sleep 300") == 2, 20, "both sleeps")
    await until(lambda: turn.text, 20, "text to reach the client")
    await asyncio.sleep(1)
    shown = turn.text
    out["deltas_shown"] = shown.count(";")

    signalled = time.monotonic()
    driver.process.send_signal(how)
    try:
        out["exit_code"] = await asyncio.wait_for(driver.exited(), EXIT_PATIENCE_S)
        out["exit_s"] = time.monotonic() - signalled
    except TimeoutError:
        out["exit_s"] = f"still running after {EXIT_PATIENCE_S} s, then killed"
        out["sleeps_before_kill"] = tree.commands().count("sleep 300")
    await driver.stop()
    await asyncio.sleep(1)
    left = tree.commands()
    out.update(sleeps_left=left.count("sleep 300"), others_left=[c[:50] for c in left if c != "sleep 300"])
    tree.kill_leftovers()

    await driver.start()
    try:
        history, out["state"] = await driver.reopen(session)
        stored = json.dumps(history)
        out.update(
            earlier_turn_kept="turn0z" in stored,
            user_message_kept=turn.script_id in stored,
            shown_text_kept=shown in stored,
        )
        after = await asyncio.wait_for(bench.turn(session), 20)
        out["next_turn"] = "works"
        out["replies_the_model_then_sees"] = after.log["requests"][0]["replies_in_history"]
    except (Failure, TimeoutError) as error:
        out["next_turn"] = f"fails: {error!r}"


SCENARIOS = {
    "cold": cold,
    "memory": memory,
    "warm": warm,
    "stream": stream,
    "tools": tools,
    "conc50": partial(concurrency, count=50),
    "conc200": partial(concurrency, count=200),
    "conc1000": partial(concurrency, count=1000),
    "long": long_session,
    "idle_exit": idle_exit,
    "sigterm": partial(fault, how=signal.SIGTERM),
    "sigkill": partial(fault, how=signal.SIGKILL),
}
