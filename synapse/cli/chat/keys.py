"""What the keys do, beyond prompt_toolkit's Emacs editing."""

from collections.abc import Callable

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, has_completions
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from synapse.cli.chat.guard import AnswerGuard
from synapse.cli.chat.messages import AnswerGiven, CancelPressed, TextEntered, UserInput


def bind_keys(
    draft: Buffer, guard: AnswerGuard, is_busy: Callable[[], bool], post: Callable[[UserInput], None]
) -> KeyBindings:
    """Bind the keys. They edit the draft, which is the text at the prompt, or `post` an input for the chat."""
    keys = KeyBindings()
    may_answer = Condition(lambda: guard.is_ready(draft.text))

    @keys.add("enter")
    def enter(event: KeyPressEvent) -> None:
        text = draft.text.strip()
        if draft.complete_state and draft.complete_state.current_completion:
            draft.complete_state = None  # Accept the completion that is chosen.
            if text.endswith("/"):  # It is a folder, so offer what it holds.
                draft.start_completion()
        elif draft.document.text_before_cursor.endswith("\\"):
            draft.delete_before_cursor()
            draft.insert_text("\n")
        elif answer := guard.take_answer(draft.text, confirmed=True):
            post(answer)
            draft.reset()
        elif guard.explaining and guard.asked:
            post(AnswerGiven(guard.asked, "n", text))
            draft.reset()
        elif text:
            post(TextEntered(text))
            draft.text = text.encode(errors="replace").decode()  # The history's file takes only valid UTF-8.
            draft.reset(append_to_history=True)

    @keys.add("escape", "enter")
    @keys.add("c-j")
    def new_line(event: KeyPressEvent) -> None:
        draft.insert_text("\n")

    @keys.add("y", filter=may_answer)
    @keys.add("a", filter=may_answer)
    @keys.add("n", filter=may_answer)
    def maybe_answer(event: KeyPressEvent) -> None:
        draft.insert_text(event.data)  # It stays there as text if more is typed.
        guard.press(event.data)

    @keys.add("tab", filter=Condition(guard.is_settled) & ~has_completions)
    def start_explaining(event: KeyPressEvent) -> None:
        guard.explaining = True

    @keys.add("escape")
    def escape(event: KeyPressEvent) -> None:
        guard.disturb()
        if draft.complete_state:
            draft.cancel_completion()
        elif guard.explaining:
            guard.explaining = False
        else:
            post(CancelPressed())

    @keys.add("c-c")
    def interrupt(event: KeyPressEvent) -> None:
        if draft.text:
            draft.reset()
        elif is_busy():
            post(CancelPressed())
        else:
            event.app.exit()

    @keys.add("c-d", filter=Condition(lambda: not draft.text))
    def leave(event: KeyPressEvent) -> None:
        event.app.exit()

    # Without `save_before`, this key would itself be recorded as an edit to undo.
    @keys.add("c-z", save_before=lambda event: False)
    def undo_typing(event: KeyPressEvent) -> None:
        draft.undo()

    return keys
