"""The chat from start to end. One task follows the session, while another acts on the user's input."""

from pathlib import Path

import trio

from synapse import __version__
from synapse.cli.chat import slash
from synapse.cli.chat.completion import ChatCompleter
from synapse.cli.chat.messages import AnswerGiven, CancelPressed, TextEntered, UserInput
from synapse.cli.chat.screen import Screen
from synapse.cli.chat.session import ChatSession
from synapse.cli.options import valid_text
from synapse.cli.render.terminal import tell
from synapse.client import SynapseError
from synapse.tasks import open_background

LAST_INPUT_S = 1  # What the user sent just before leaving has this long to reach the daemon.


async def run_chat(screen: Screen, chat: ChatSession, history_file: Path, *, hosted: bool) -> None:
    """Run until the user leaves. `hosted` says that the daemon is in this process."""
    try:
        await chat.enter(chat.ref)
        _greet(chat.workspace)
        screen.enable_history(history_file)
        screen.enable_completion(ChatCompleter(chat))
        screen.show(chat.screen_state())
        async with open_background() as following, open_background(grace_s=LAST_INPUT_S) as acting:
            following.start_soon(chat.follow, screen.show)
            acting.start_soon(_act_on_inputs, chat, screen)
            await trio.to_thread.run_sync(screen.wait_until_closed, abandon_on_cancel=True)
    finally:
        screen.close()  # Close it now, since a command that hosts the daemon may go on to wait for other runs.
    if chat.is_busy and not hosted:
        tell("The turn goes on in the daemon.")
    if chat.has_events:
        tell(f"To come back: synapse --session {chat.ref.thread_id[:8]}")


def _greet(workspace: Path) -> None:
    folder = str(workspace).replace(str(Path.home()), "~", 1)
    tell(f"Synapse {__version__}", bold=True)
    tell(f"{folder} · /help lists keys and commands")


async def _act_on_inputs(chat: ChatSession, screen: Screen) -> None:
    while user_input := await trio.to_thread.run_sync(screen.next_input, abandon_on_cancel=True):
        try:
            await _act_on(chat, user_input)
        except (SynapseError, ValueError) as error:  # A request raises ValueError if a field is out of bounds.
            tell(str(error), fg="red")
        screen.show(chat.screen_state())


async def _act_on(chat: ChatSession, user_input: UserInput) -> None:
    match user_input:
        case TextEntered(text) if slash.is_command(text):
            await slash.run(chat, valid_text(text))
        case TextEntered(text):
            await chat.send(valid_text(text))
        case AnswerGiven():
            await chat.answer(user_input)
        case CancelPressed():
            await chat.cancel()
