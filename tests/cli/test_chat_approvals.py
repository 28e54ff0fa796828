"""Answering approvals in the chat, where a letter may be an answer or a part of some text."""

import pytest

from synapse.cli.chat.guard import QUIET_AFTER_S, QUIET_BEFORE_S, AnswerGuard
from synapse.cli.chat.messages import AnswerGiven, AskedAction
from synapse.client import connect_blocking, events, wire
from tests.harness.script import Hold, write
from tests.harness.terminal import on_terminal

READY = "y yes  a always  n no"


@pytest.fixture
def chat(world):
    with world.daemon_process(), on_terminal(world, "--mode", "ask") as terminal:
        terminal.see("scripted · ask")
        yield terminal


def test_one_key_answers_each_action(world, chat):
    world.model.script([write(name, "text\n") for name in ("a.txt", "b.txt", "c.txt")], "Done.")
    chat.type("go\r")
    for number, keys in enumerate(["y", "n", "a\r"], 1):
        chat.see(f"({number} of 3)", READY)
        chat.type(keys)
    chat.see("Allowed: a.txt", "Declined: b.txt", "Always allowed: c.txt", "Done.")
    assert sorted(world.files()) == ["a.txt", "c.txt"]
    assert chat.colour_of("+text") == "green"


def test_tab_declines_with_a_message(world, chat):
    world.model.script(write("a.txt", "text\n"), "Done.")
    chat.type("go\r")
    chat.see(READY)
    chat.type("\tyes, but in b.txt\r")
    chat.see("Done.")
    assert "yes, but in b.txt" in world.model.requests[-1].texts("tool")[-1]
    assert not world.files()


def test_typed_text_steers_and_never_answers(world, chat):
    hold = Hold()
    world.model.script(["Looking.", hold, write("a.txt", "text\n")], "Done.")
    chat.type("go\r")
    chat.see("Looking.")
    chat.type("y")
    chat.see("> y")
    hold.released.set()
    chat.see("send or clear your text")
    chat.type("\r")
    chat.see("↳ y", READY)
    chat.type("always use tabs\r")
    chat.see("↳ always use tabs", READY)
    chat.type("\x1b")
    chat.see("Cancelled.", without="Allow?")
    assert not world.files()


def test_a_question_waits_for_a_later_chat_and_goes_when_another_client_answers(world, chat):
    world.model.script(write("a.txt", "text\n"), "Done.")
    chat.type("go\r")
    chat.see(READY)
    with on_terminal(world, "--continue") as later, connect_blocking() as client:
        later.see("+text", READY)
        [asked] = client.call(wire.runs.ListInbox()).items
        client.call(wire.turns.ResumeTurn(asked.run.detail.session, asked.run.run_id, [events.Decision("allow_once")]))
        for terminal in (chat, later):
            terminal.see("Allowed: a.txt", "Done.", without="Allow?")


def test_a_key_counts_only_for_the_question_that_was_in_view_and_between_two_pauses():
    now = 0
    guard = AnswerGuard(clock=lambda: now)
    first = AskedAction("run", question=1, index=0)
    second = AskedAction("run", question=2, index=0)
    guard.show(first)
    assert not guard.is_ready("")
    now += QUIET_BEFORE_S * 2
    assert guard.is_ready("")
    assert not guard.is_ready("text")
    guard.press("y")
    assert guard.take_answer("y") is None
    guard.show(second)
    now += QUIET_BEFORE_S * 2
    assert guard.take_answer("y") is None
    guard.press("n")
    now += QUIET_AFTER_S * 2
    assert guard.take_answer("") is None
    assert guard.take_answer("n") == AnswerGiven(second, "n")
