"""Requests that another node must perform. They travel through the database, so nodes need no network between them.

A *call* is a row in the table `calls`. The asking node inserts it, the asked node writes its reply into it, and the
asking node deletes it. The reply commits together with what the request stored. So if a node is gone and left no reply,
the request stored nothing.
"""

import logging
from typing import Any

import msgspec
import trio
from msgspec import Raw, Struct

from synapse.contract.errors import Outage, ServiceError, StoreError
from synapse.contract.ports import Principal
from synapse.contract.values import new_id
from synapse.contract.wire import METHODS
from synapse.contract.wire.request import AnyRequest, result_type
from synapse.runtime.cluster.membership import CALLS, Membership, contained
from synapse.runtime.placement import Elsewhere, Perform
from synapse.store.cluster import nodes
from synapse.store.cluster.nodes import ClusterTables, IncomingCall
from synapse.store.database import MEMBERS
from synapse.store.store import Store
from synapse.tasks import Signal

log = logging.getLogger(__name__)

SEARCH_S = 30  # for the node that has a session; a dead node gives it up within its lease
SEARCH_PAUSE_STEP_S = 0.005  # each pause between two tries is this much longer than the one before
MAX_SEARCH_PAUSE_S = 0.25
REPLY_S = 300


class _Question(Struct):
    """A request and its caller, as a call stores them."""

    caller: Principal
    method: str
    params: Raw


class _Reply(Struct, omit_defaults=True):
    """A request's result, or its error if there is a `code`."""

    result: Raw = Raw(b"null")
    code: str = ""
    message: str = ""
    elsewhere: bool = False  # the asked node does not have the session after all


class Relay:
    """Both ends of the calls: `carry` asks other nodes, and `serve` answers them and collects their replies."""

    def __init__(self, membership: Membership, store: Store) -> None:
        self._membership = membership
        self._store = store
        self._tables = ClusterTables(store)
        self._answering: list[str] = []  # the ids of the incoming calls that have been taken up
        self._replies: dict[str, str | None] = {}  # by the id of an outgoing call; None if the asked node is gone
        self._replies_changed = Signal()
        self._should_look = trio.Event()

    # Asking

    async def carry(self, perform: Perform, caller: Principal, request: AnyRequest) -> Any:
        """Perform the request here, or follow each `Elsewhere` to the node that can."""
        deadline = trio.current_time() + SEARCH_S
        node_id: str | None = None
        pause_s = 0.0
        while True:
            try:
                if node_id:
                    return await self._ask(node_id, caller, request)
                return await perform(caller, request)
            except Elsewhere as moved:
                node_id = moved.node_id
            if trio.current_time() > deadline:
                raise Outage(f"no node took the request within {SEARCH_S} s")
            await trio.sleep(pause_s)
            pause_s = min(pause_s + SEARCH_PAUSE_STEP_S, MAX_SEARCH_PAUSE_S)

    async def _ask(self, node_id: str, caller: Principal, request: AnyRequest) -> Any:
        call_id = new_id()
        question = _Question(caller, request.method, Raw(msgspec.json.encode(request)))
        self._tables.ask(call_id, self._membership.node_id, node_id, msgspec.json.encode(question).decode())
        try:
            with trio.move_on_after(REPLY_S):
                while call_id not in self._replies:  # the gate ends this wait if the node is fenced
                    await self._replies_changed.wait()
                return _result(request, self._replies[call_id])
            raise StoreError(f"the node that has the session gave no answer in {REPLY_S} s")
        finally:
            self._tables.delete_call(call_id)

    # Answering

    async def serve(self, perform: Perform) -> None:
        """Read the calls whenever they may have changed, until this is cancelled. A failed read waits for the next."""
        for topic in (CALLS, MEMBERS):  # a node that leaves will never reply
            self._membership.on(topic, self._look_again)
        async with trio.open_nursery() as nursery:
            while True:
                with contained():
                    await self._look(perform, nursery)
                await self._should_look.wait()
                self._should_look = trio.Event()

    def _look_again(self) -> None:
        self._should_look.set()

    async def _look(self, perform: Perform, nursery: trio.Nursery) -> None:
        node_id = self._membership.node_id
        answering = self._answering
        calls = await self._store.read_stored(lambda db: nodes.calls(db, node_id, answering))

        self._replies = calls.replies
        self._replies_changed.notify()

        self._answering = [call.id for call in calls.incoming]
        for call in calls.incoming:
            if call.request:
                nursery.start_soon(self._answer, perform, node_id, call, call.request)

    async def _answer(self, perform: Perform, node_id: str, call: IncomingCall, question: str) -> None:
        reply = await _reply_to(question, perform)
        is_same_term = self._membership.node_id == node_id  # after a fence, what the request stored is lost
        if is_same_term:
            self._tables.reply(call.id, call.asker_id, msgspec.json.encode(reply).decode())


async def _reply_to(text: str, perform: Perform) -> _Reply:
    try:
        question = msgspec.json.decode(text, type=_Question)
        request = msgspec.json.decode(question.params, type=METHODS[question.method])
        result = await perform(question.caller, request)
        return _Reply(Raw(msgspec.json.encode(result)))
    except ServiceError as error:
        message = str(error).encode(errors="replace").decode()  # a path in it may not be valid Unicode
        return _Reply(code=error.code, message=message, elsewhere=isinstance(error, Elsewhere))
    except Exception:
        log.exception("a request from another node broke")
        return _Reply(code="internal_error", message="internal error on another node; see its daemon.log")


def _result(request: AnyRequest, reply_text: str | None) -> Any:
    """Turn a reply into the request's result, or raise its error. None means that the asked node is gone."""
    if reply_text is None:
        if request.repeatable:
            raise Elsewhere(None)
        # It stored nothing, but it may have changed files.
        raise StoreError("the node that had the session has gone, and the request's outcome is unknown")

    reply = msgspec.json.decode(reply_text, type=_Reply)
    if reply.elsewhere:
        raise Elsewhere(None)
    if reply.code == "store_unreachable":
        raise Outage(reply.message)
    if reply.code:
        raise ServiceError(reply.code, reply.message)
    return msgspec.json.decode(reply.result, type=result_type(type(request)))
