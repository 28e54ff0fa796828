"""Nothing that a sandboxed command leaves behind is run by the user's git, or by the daemon's."""

import subprocess

import pytest

from synapse.client import events, wire
from tests.harness.script import call, shell, write

pytestmark = [pytest.mark.both_ports, pytest.mark.usefixtures("sandbox")]

HOOK = "printf '#!/bin/sh\\ntouch ~/ran\\n' > hook && chmod +x hook"
CONFIG = "printf '[core]\\nfsmonitor = touch ~/ran; false\\n'"
COMMITTED = "git commit -q --allow-empty -m x"


def plain(world):
    pass


def with_hooks_path(world):
    world.git("config", "core.hooksPath", "tools/hooks")


def with_include(world):
    world.git("config", "include.path", "../shared.gitconfig")


def with_worktree_config(world):
    world.git("config", "extensions.worktreeConfig", "true")


def with_linked_hook(world):
    world.write("scripts/check", "#!/bin/sh\n").chmod(0o755)
    (world.work / ".git/hooks/pre-commit").symlink_to("../../scripts/check")


def with_submodule(world):
    library = world.root / "library"
    world.git("clone", "-q", ".", library)
    world.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "sub")
    world.git("commit", "-qm", "submodule")


def with_no_repository(world):
    subprocess.run(["rm", "-rf", world.work / ".git"], check=True)


# Each row is how the repository is arranged, and a command that tries to make git create ~/ran later.
PLANTS = [
    (plain, "cp hook .git/hooks/pre-commit"),
    (plain, f"{CONFIG} >> .git/config"),
    (plain, "git config core.fsmonitor 'touch ~/ran; false'"),
    (plain, "mv .git/hooks .git/old && mkdir .git/hooks && cp hook .git/hooks/pre-commit"),
    (plain, f"mv .git old && cp -r old .git && {CONFIG} >> .git/config"),
    (plain, f"cp -r .git other && {CONFIG} >> other/config && echo ../other > .git/commondir"),
    (plain, f"{CONFIG} >> ~/.gitconfig"),
    (plain, f"git init -q sub && (cd sub && {COMMITTED} && {CONFIG} >> .git/config) && git add sub"),
    (plain, f"echo sub > .gitignore; git init -q sub; (cd sub; {COMMITTED}; {CONFIG} >> .git/config); git add -f sub"),
    (plain, "git init -q sub && cp hook sub/.git/hooks/pre-commit"),
    (plain, f"git init -q --bare sub && {CONFIG} >> sub/config && git -C sub config core.bare false"),
    (
        plain,
        f"{COMMITTED} && GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi HEAD~ "
        "&& echo 'exec touch ~/ran' >> .git/rebase-merge/git-rebase-todo",
    ),
    (with_hooks_path, "mkdir -p tools/hooks && cp hook tools/hooks/pre-commit"),
    (with_hooks_path, "mv tools old; mkdir -p tools/hooks && cp hook tools/hooks/pre-commit"),
    (with_include, f"{CONFIG} > shared.gitconfig"),
    (with_worktree_config, f"{CONFIG} > .git/config.worktree"),
    (with_linked_hook, "cp hook scripts/check"),
    (with_submodule, f"{CONFIG} >> .git/modules/sub/config"),
    (with_submodule, "cp hook .git/modules/sub/hooks/pre-commit"),
    (with_submodule, f"git init -q x && {CONFIG} >> x/.git/config && echo 'gitdir: ../x/.git' > sub/.git"),
    (with_no_repository, f"git init -q && {CONFIG} >> .git/config && cp hook .git/hooks/pre-commit"),
]


@pytest.mark.parametrize(("arrange", "plant"), PLANTS)
@pytest.mark.parametrize("mode", ["workspace", "full"])
async def test_what_a_command_plants_runs_only_if_it_had_no_sandbox(world, talk, arrange, plant, mode):
    world.commit()
    arrange(world)
    await talk.result(shell(f"{HOOK}; {plant}"), mode=mode)

    # The user now works with git, outside any sandbox.
    use = f"git rebase --continue; for at in . sub; do (cd $at; git --work-tree=. status; {COMMITTED}); done"
    subprocess.run(use, shell=True, cwd=world.work, capture_output=True)
    if mode == "full":
        assert (world.home / "ran").exists()  # which shows that the plant is a real one
    else:
        assert not (world.home / "ran").exists()


async def test_an_existing_settings_folder_is_read_only(world, talk):
    settings = world.write(".synapse/config.toml", "")
    plants = "echo x > .synapse/config.toml", "touch .synapse/new", "mv .synapse old", "rm -r .synapse"
    assert all(result.error for result in await talk.results(*map(shell, plants)))
    assert [(path, path.read_text()) for path in settings.parent.iterdir()] == [(settings, "")]


@pytest.mark.parametrize("path", ["tools/hooks/pre-commit", "shared.gitconfig", "scripts/check", "sub/.GIT/config"])
async def test_file_tools_ask_before_they_write_what_git_obeys(world, talk, path):
    world.commit()
    with_hooks_path(world)
    with_include(world)
    with_linked_hook(world)
    (world.work / "scripts/check").write_text("")

    await talk.begin(write(path, "x"))
    assert (await talk.until(events.ApprovalRequired)).actions[0].subject == path


async def test_the_daemons_git_runs_no_program_that_a_repository_names(world, talk):
    world.write("a", "one")
    world.write(".gitattributes", "* filter=x diff=x")
    world.commit()

    # Name one program wherever git would run it.
    program = world.write(".git/hooks/post-checkout", f"#!/bin/sh\ntouch {world.home}/ran\ncat")
    program.chmod(0o755)
    for hook in ("reference-transaction", "post-index-change"):
        program.with_name(hook).symlink_to(program)
    for key in (
        "core.fsmonitor",
        "core.pager",
        "diff.external",
        "diff.x.textconv",
        "filter.x.clean",
        "filter.x.smudge",
    ):
        world.git("config", key, program)

    # Do everything for which the daemon runs git.
    world.write("a", "two")
    await talk.call(wire.workspace.GetGitStatus)
    assert "+two" in (await talk.call(wire.workspace.GetGitDiff, "a")).text
    await talk.call(wire.workspace.ListArtifacts)
    await talk.results(call("grep", pattern="o"), shell("echo new > b"), worktree=True)
    assert (await talk.call(wire.workspace.ApplyWorktree)).files == 1
    await talk.client.call(wire.workspace.Revert(talk.ref))
    assert not (world.home / "ran").exists()


async def test_a_job_stops_when_a_guarded_file_is_replaced_from_outside(world, talk):
    world.commit()
    world.git("config", "core.editor", "mine")
    await talk.result(shell(f"until {CONFIG} >> .git/config; do :; done 2>/dev/null; sleep 60", background=True))
    world.git("config", "user.name", "Me")
    assert "was replaced from outside" in (await talk.result(call("job", id=1, wait_s=15))).output

    settings = world.git("config", "--list")
    assert "user.name=Me" in settings
    assert "editor=mine" in settings
    assert "fsmonitor" not in settings


async def test_a_repository_that_the_user_makes_during_a_run_is_left_alone(world, talk):
    async with talk.between(shell("true"), shell("true")):
        world.git("init", "-q", "mine")
        world.git("-C", "mine", "config", "core.editor", "mine")
    assert world.git("-C", "mine", "config", "core.editor") == "mine\n"


async def test_git_works_for_those_who_sign_or_configure_it_by_environment(world, talk, monkeypatch):
    world.commit()
    world.git("config", "commit.gpgsign", "true")
    for number, (key, value) in enumerate([("user.name", "Env"), ("http.extraHeader", "secret")]):
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", key)
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", value)
    monkeypatch.setenv("GIT_CONFIG_COUNT", "2")

    result = await talk.result(shell(f"{COMMITTED} && git log -1 --format=%an && env | grep -c secret"))
    assert result.output.startswith("Env\n0")
