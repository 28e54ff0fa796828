"""What a sandboxed command can and cannot reach, and that ordinary work still succeeds there."""

import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from synapse.client import events
from tests.harness.script import call, read, shell, write
from tests.harness.talk import open_talk
from tests.harness.world import KEY

pytestmark = [pytest.mark.both_ports, pytest.mark.usefixtures("sandbox")]

PYTHON = f"{sys.executable} -B"
HOME = Path.home()  # the real one


def connect_to(address):
    family = "AF_INET" if isinstance(address, tuple) else "AF_UNIX"
    return shell(f'{PYTHON} -c "import socket; socket.socket(socket.{family}).connect({address!r})"')


@pytest.fixture
def elsewhere():
    """A folder that the sandbox shows as it is, unlike the temporary ones."""
    with tempfile.TemporaryDirectory(dir=HOME) as folder:
        yield Path(folder)


async def test_a_command_writes_only_in_the_workspace_and_a_private_temporary_folder(world, talk, elsewhere):
    (world.work / "link").symlink_to(elsewhere)
    outside = ["../outside", "~/outside", f"{elsewhere}/outside", "link/outside"]
    inside, kept, *refused = await talk.results(
        shell(f"echo a > inside && echo b > /tmp/{talk.ref.thread_id}"),
        shell(f"cat /tmp/{talk.ref.thread_id}"),
        *(shell(f"X=1 echo a > {path}") for path in outside),
    )

    assert inside.status == "completed"
    assert kept.output == "b"
    for result in refused:
        assert "Read-only file system" in result.output
    assert not list(world.root.rglob("outside"))
    assert not list(elsewhere.iterdir())
    assert not Path("/tmp", talk.ref.thread_id).exists()


async def test_it_has_no_capabilities_and_sees_no_other_process(talk):
    status, others = await talk.results(shell("grep ^Cap /proc/self/status"), shell(f"kill -0 {os.getpid()}"))
    assert {int(line.split()[1], 16) for line in status.output.splitlines()} == {0}
    assert "No such process" in others.output


@pytest.mark.parametrize("network", [False, True])
async def test_the_network_is_opened_only_on_request_and_unix_sockets_never(world, talk, elsewhere, network):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        path = str(elsewhere / "s")
        unix.bind(path)
        unix.listen()
        over_tcp, over_unix, writing = await talk.results(
            connect_to(tcp.getsockname()), connect_to(path), shell("touch ~/x"), network=network
        )
    if network:
        assert not over_tcp.error
    else:
        assert over_tcp.error
    assert over_unix.error
    assert writing.error


@pytest.fixture
def secrets(world, monkeypatch):
    for name in ("OPENAI_API_KEY", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, KEY)
    for name in (".ssh/id_ed25519", ".aws/credentials", ".netrc"):
        (world.home / name).parent.mkdir(exist_ok=True)
        (world.home / name).write_text(KEY)


@pytest.mark.parametrize("in_home", [False, True])
async def test_secrets_are_hidden_even_when_the_workspace_holds_them(world, secrets, in_home):
    if in_home:
        world.work = world.home
    async with world.daemon(), open_talk(world) as talk:
        paths = [world.state.token, world.config, world.home / ".ssh/id_ed25519", world.home / ".netrc"]
        everything = shell(f"env; cat /proc/*/environ {' '.join(map(str, paths))}; grep -r '' ~")
        results = await talk.results(everything, call("grep", pattern="."), *(read(str(path)) for path in paths))
        assert "test@example.invalid" in results[0].output
        for secret in (KEY, world.token, world.model.url):
            assert not [result for result in results if secret in result.output]


async def test_file_tools_keep_to_the_same_boundary(world, talk, elsewhere):
    (elsewhere / "file").write_text("private")
    (world.work / "folder").symlink_to(elsewhere)
    (world.work / "dangling").symlink_to(elsewhere / "new")
    results = await talk.results(read("folder/file"), write("folder/new", ""), write("dangling", ""), write("../x", ""))
    assert all("outside the workspace" in result.output for result in results)
    assert os.listdir(elsewhere) == ["file"]


async def test_settings_open_further_folders(world, talk, elsewhere):
    world.configure(tables=f'[sandbox]\nwritable = ["{elsewhere}"]')
    by_command, by_tool, in_home = await talk.results(
        shell(f"touch {elsewhere}/a"), write(f"{elsewhere}/b", ""), shell("touch ~/c")
    )
    assert not by_command.error
    assert not by_tool.error
    assert in_home.error
    assert sorted(os.listdir(elsewhere)) == ["a", "b"]


async def test_a_background_server_is_reached_by_its_own_session_alone(world, talk):
    started = await talk.result(shell(f"{PYTHON} -m http.server 8123 --bind 127.0.0.1", background=True))
    assert "Running as job 1" in started.output
    wait = shell("until (echo > /dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.02; done", timeout_s=15)
    assert not (await talk.result(wait)).error
    async with open_talk(world) as other:
        assert "refused" in (await other.result(connect_to(("127.0.0.1", 8123)))).output


async def test_ordinary_work_just_works(world, talk, needs):
    needs("npm")
    needs("cc")
    world.write("test_a.py", "def test_a(tmp_path):\n    (tmp_path / 'x').touch()\n")
    world.write("package.json", '{"scripts": {"hello": "echo from-npm"}}')
    world.write("main.c", '#include <stdio.h>\nint main(void) { puts("from-c"); }\n')
    world.commit()

    results = await talk.results(
        shell(f"{sys.executable} -m pytest -q --basetemp=$TMPDIR/own"),
        shell("npm run --silent hello"),
        shell("cc main.c && ./a.out"),
        shell("git add -A && git commit -qm work && git checkout -qb side && git gc -q"),
        shell("touch new && git stash -uq && git stash pop -q && git clean -fdq && git status --porcelain"),
    )
    assert [result.output for result in results if result.error] == []

    python, npm, c = results[:3]
    assert "1 passed" in python.output
    assert npm.output == "from-npm"
    assert c.output == "from-c"
    assert world.git("log", "-1", "--format=%s %D") == "work HEAD -> side, main\n"
    assert not {"commondir", "config.worktree"} & set(os.listdir(world.work / ".git"))


@pytest.mark.parametrize("worktree", [False, True])
async def test_a_project_that_is_a_subfolder_can_commit_but_not_write_above_itself(world, worktree):
    world.write("part/a", "")
    world.write("beside", "")
    world.commit()
    world.work /= "part"
    async with world.daemon(), open_talk(world) as talk:
        commit = shell("echo b > a && git commit -qam part && git show --name-only --format=")
        committed, above = await talk.results(commit, shell("touch ../x"), worktree=worktree)
    assert committed.output == "part/a"
    assert above.error


async def test_caches_last_and_belong_to_one_project(world):
    async with world.daemon(), open_talk(world) as talk:
        await talk.result(shell("echo warm > $XDG_CACHE_HOME/x"))

    async with world.daemon():
        async with open_talk(world) as talk:
            assert (await talk.result(shell("cat $XDG_CACHE_HOME/x"))).output == "warm"

        (world.root / "other").mkdir()
        world.work = world.root / "other"
        async with open_talk(world) as talk:
            assert (await talk.result(shell("cat $XDG_CACHE_HOME/x"))).error


async def test_the_model_can_ask_to_run_one_command_outside(world, talk):
    outside = shell("echo x >> ~/outside", outside_reason="to install it")
    await talk.begin(outside, "done")
    [action] = (await talk.until(events.ApprovalRequired)).actions
    assert action.subject == "echo x >> ~/outside"
    assert action.outside

    await talk.until(events.TurnWaitingApproval)
    await talk.decide("allow_always")
    await talk.until(events.TurnCompleted)

    # The second time, it does not ask.
    await talk.result(outside)
    assert (world.home / "outside").read_text() == "x\nx\n"


async def test_leave_to_run_a_command_inside_is_none_to_run_it_outside(talk):
    await talk.begin(shell("true"), shell("true", outside_reason="why not"), mode="ask")
    await talk.until(events.TurnWaitingApproval)
    await talk.decide("allow_always")
    assert (await talk.until(events.ApprovalRequired)).actions[0].outside


@pytest.mark.parametrize("installed", [False, True])
def test_with_no_usable_bubblewrap_commands_ask_and_doctor_advises(world, monkeypatch, installed):
    programs = world.root / "programs"
    programs.mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    if installed:
        (programs / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1")
        (programs / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))

    world.model.script(shell("echo > x"))
    assert "Declined" in world.synapse("run", "go").stderr
    assert not (world.work / "x").exists()

    report = world.synapse("doctor").stdout
    assert "apt install bubblewrap" in report
    assert ("no namespaces" in report) == installed
