"""The prompts of `overlaps.py`, what is known of each, and the model that answers them.

Each prompt has the model write one file, named after the prompt's number. A reply depends only on the conversation,
so a run goes on as before after a restart.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from tests.harness.script import Hold, call, shell, write

CONTENT = "written\n"
SUCCESSES = ("Created", "done")  # The result of a write that has worked begins with one of these.


@dataclass
class Prompt:
    number: int
    session: str
    tool: str  # This is "write_file" or "shell".
    asks: bool
    delegates: bool  # A sub-agent writes the file.
    hold: Hold  # The model waits here after the write.
    gate: Hold = field(default_factory=Hold)  # It waits here before anything else, until `shown` is known.
    run_id: str | None = None  # It stays None if the prompt is refused.
    shown: Path | None = None  # The session showed this folder while the run was unfinished.
    briefed: set[Path] = field(default_factory=set)  # The model was told that it works in these.
    results: set[str] = field(default_factory=set)  # The model was told these of its write.
    folder: Path | None = None  # The file belongs here now: where it was written, or applied to, or else nowhere.
    may_be_undone: bool = False
    closings: set[str] = field(default_factory=set)  # "apply" or "discard", if its session had one in this round
    may_be_deleted: bool = False

    @property
    def text(self):
        return f"Prompt {self.number}."

    @property
    def file(self):
        return f"{self.number}.txt"

    @property
    def is_written(self):
        return any(result.startswith(SUCCESSES) for result in list(self.results))

    def __str__(self):
        how = f"{self.tool}, asks={self.asks}, delegates={self.delegates}"
        return f"prompt {self.number} ({how}) as run {self.run_id} in {self.shown}"


class Prompts:
    """All that were submitted, whether accepted or not."""

    def __init__(self, project):
        self._project = project
        self._all = []

    def __iter__(self):
        return iter(self._all)

    def of(self, session):
        return [prompt for prompt in self._all if prompt.session == session]

    def new(self, session, rng, tool=None, asks=None, is_held=None):
        """What is not given is chosen at random."""
        if asks is None:
            asks = rng.random() < 0.2
        if is_held is None:
            is_held = rng.random() < 0.3
        tool = tool or rng.choice(["write_file", "shell"])
        prompt = Prompt(len(self._all), session, tool, asks, delegates=rng.random() < 0.3, hold=Hold())
        if not is_held:
            prompt.hold.released.set()
        self._all.append(prompt)
        return prompt

    def show(self, prompt, worktree):
        prompt.shown = Path(worktree.root) if worktree else self._project
        prompt.folder = prompt.shown
        prompt.gate.released.set()

    def release(self, session):
        for prompt in self.of(session):
            prompt.hold.released.set()

    def note_closings(self, session, closings):
        for prompt in self.of(session):
            prompt.closings |= closings

    def note_deleted(self, session):
        for prompt in self.of(session):
            prompt.may_be_deleted = True

    def note_undone(self, files):
        files = set(files)
        for prompt in self._all:
            if prompt.file in files:
                prompt.may_be_undone = True

    def reply(self, request):
        """The model's reply. This runs in a thread of the model's server."""
        for role, text in request.api.texts(request.body):
            if role == "user" and (found := re.findall(r"(Prompt|Subtask) (\d+)\.", text)):
                kind, number = found[-1]
                results = []
            elif role == "tool":
                results.append(text)
        prompt = self._all[int(number)]
        briefed_folders = re.findall(r"Workspace: (\S+)", request.raw.decode())
        prompt.briefed.add(Path(briefed_folders[-1]))

        if kind == "Prompt" and prompt.delegates:
            if results:
                return "The sub-agent has reported."
            return [prompt.gate, call("task", prompt=f"Subtask {number}.")]
        if results:
            prompt.results.update(results)
            return [prompt.hold, "It is written."]
        if prompt.tool == "shell":  # It appends, so that a command that ran twice shows.
            return [prompt.gate, shell(f"echo {CONTENT.strip()} >> {prompt.file} && echo done")]
        return [prompt.gate, write(prompt.file, CONTENT)]
