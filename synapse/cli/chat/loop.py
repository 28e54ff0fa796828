"""The chat from start to end: one task follows the session while another does what the user asks."""

from pathlib import Path

import trio

from synapse import __version__
from synapse.cli.chat import slash
from synapse.cli.chat.completion import Suggestions
from synapse.cli.chat.conversation import Conversation
from synapse.cli.chat.intents import Answer, Cancel, Say
from synapse.cli.chat.screen import Screen
from synapse.cli.options import valid_text
from synapse.cli.render.terminal import tell
from synapse.client import SynapseError
from synapse.tasks import open_background

LAST_WORDS_S = 1  # for what was sent just before leaving to reach the daemon


async def converse(screen: Screen, conversation: Conversation, history: Path, *, hosted: bool) -> None:
    try:
        await conversation.enter(conversation.session)
        tell(f"Synapse {__version__}", bold=True)
        tell(f"{conversation.workspace} · /help lists keys and commands".replace(str(Path.home()), "~", 1))
        screen.equip(history, Suggestions(conversation))
        screen.show(conversation.frame())
        async with open_background() as following, open_background(patience_s=LAST_WORDS_S) as obeying:
            following.start_soon(conversation.follow, screen.show)
            obeying.start_soon(_obey, conversation, screen)
            await trio.to_thread.run_sync(screen.closed.wait, abandon_on_cancel=True)
    finally:
        screen.close()  # now, since a host may go on to wait for other runs
    if conversation.feed.turn_id and not hosted:
        tell("The turn goes on in the daemon.")
    if conversation.view.latest_sequence:
        tell(f"To come back: synapse --session {conversation.session.thread_id[:8]}")


async def _obey(conversation: Conversation, screen: Screen) -> None:
    while intent := await trio.to_thread.run_sync(screen.intents.get, abandon_on_cancel=True):
        try:
            match intent:
                case Say(text) if slash.is_command(text):
                    await slash.run(conversation, valid_text(text))
                case Say(text):
                    await conversation.say(valid_text(text))
                case Answer():
                    await conversation.answer(intent)
                case Cancel():
                    await conversation.cancel()
        except (SynapseError, ValueError) as error:  # a request checks its own bounds, with ValueError
            tell(str(error), fg="red")
        screen.show(conversation.frame())
