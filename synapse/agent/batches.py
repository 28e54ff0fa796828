"""Recording the calls that a model asks for, in a form that any model server will take back.

Every later request repeats these calls, and a server refuses a whole request over one bad name, id or set of
arguments. So whatever is malformed is replaced here, and the model hears of it in that call's result.
"""

import re
from collections.abc import Sequence

from synapse.agent.conversation import Conversation
from synapse.contract import bounded_json, events
from synapse.contract.errors import ModelError
from synapse.contract.values import clip, json_size, new_id
from synapse.models.messages import ToolCall

MAX_CALLS = 256  # in one reply
MAX_ARGUMENT_BYTES = 400_000  # for all of one reply's calls, so that an approval of them fits in a frame
MAX_NAME_CHARS = 64
MAX_ID_CHARS = 256
PREVIEW_CHARS = 120

TOO_LONG = "The call was not run, because your reply reached its output limit. Work in smaller parts."


def batch_of(calls: Sequence[ToolCall], conversation: Conversation, *, cut_short: bool) -> events.ToolBatchStarted:
    """The event that records a reply's calls. `cut_short` says that the provider stopped the reply."""
    if len(calls) > MAX_CALLS:
        raise ModelError(f"the model asked for {len(calls)} tool calls at once, and the limit is {MAX_CALLS}")
    first_number = conversation.turn.tool_calls + 1
    room = MAX_ARGUMENT_BYTES
    requested: dict[str, events.RequestedCall] = {}  # by call id
    for number, call in enumerate(calls, first_number):
        arguments = call.arguments.strip() or "{}"
        problem = _problem_with(arguments, room)
        if problem:
            arguments = "{}"
            if cut_short:
                problem = TOO_LONG
        room -= json_size(arguments)

        call_id = call.id
        if not 0 < len(call_id) <= MAX_ID_CHARS or call_id in requested or call_id in conversation.call_ids:
            call_id = f"call_{new_id()[:24]}"
        name = re.sub(r"[^\w-]", "_", call.name[:MAX_NAME_CHARS], flags=re.ASCII) or "unnamed"
        preview = clip(arguments, PREVIEW_CHARS)
        requested[call_id] = events.RequestedCall(f"t{number}", call_id, name, preview, arguments, problem)
    return events.ToolBatchStarted(list(requested.values()), parallel=len(calls) > 1, group_id=f"g{first_number}")


def _problem_with(arguments: str, room: int) -> str | None:
    if json_size(arguments) > room:
        return f"The arguments of one reply are limited to {MAX_ARGUMENT_BYTES} bytes. Work in smaller parts."
    try:
        if isinstance(bounded_json.parse(arguments), dict):
            return None
        cause = "they are no object"
    except ValueError as error:
        cause = str(error)
    return f"The call was not run, because its arguments are not a whole JSON object ({cause}). Send it again."
