"""Requests for another node. They travel through the database, so nodes need no way to each other.

The reply commits together with what the request did. So if a node is gone and left no reply, it did nothing.
"""

import itertools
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
from synapse.runtime.cluster.membership import CALLS, Membership
from synapse.runtime.placement import Elsewhere, Perform
from synapse.store.cluster import nodes
from synapse.store.cluster.nodes import ClusterTables
from synapse.store.database import MEMBERS
from synapse.store.store import Store
from synapse.tasks import Signal

log = logging.getLogger(__name__)

SEARCH_S = 30  # for the node that has a session; a dead one gives it up within its lease
REPLY_S = 300


class _Question(Struct):
    caller: Principal
    method: str
    params: Raw


class _Reply(Struct, omit_defaults=True):
    result: Raw = Raw(b"null")
    code: str = ""
    message: str = ""
    elsewhere: bool = False


class Relay:
    def __init__(self, membership: Membership, store: Store) -> None:
        self._membership, self._store, self._tables = membership, store, ClusterTables(store)
        self._taken: list[str] = []
        self._replies: dict[str, str | None] = {}
        self._news = Signal()

    async def carry(self, perform: Perform, caller: Principal, request: AnyRequest) -> Any:
        deadline, node_id = trio.current_time() + SEARCH_S, None
        for tries in itertools.count():
            try:
                return await (self._ask(node_id, caller, request) if node_id else perform(caller, request))
            except Elsewhere as moved:
                node_id = moved.node_id
            if trio.current_time() > deadline:
                raise Outage(f"no node took the request within {SEARCH_S} s")
            await trio.sleep(min(tries * 0.005, 0.25))
        raise AssertionError("unreachable")

    async def serve(self, perform: Perform) -> None:
        async def look() -> None:
            node_id, taken = self._membership.node_id, self._taken
            asked, self._replies = await self._store.read_stored(lambda db: nodes.calls(db, node_id, taken))
            self._taken = [call_id for call_id, _, _ in asked]
            self._news.notify()
            for call_id, asker_id, question in asked:
                if question:
                    nursery.start_soon(self._answer, perform, node_id, call_id, asker_id, question)

        async with trio.open_nursery() as nursery:
            await self._membership.each_time([CALLS, MEMBERS], look)

    async def _ask(self, node_id: str, caller: Principal, request: AnyRequest) -> Any:
        call_id = new_id()
        question = _Question(caller, request.method, Raw(msgspec.json.encode(request)))
        self._tables.ask(call_id, self._membership.node_id, node_id, msgspec.json.encode(question).decode())
        try:
            with trio.move_on_after(REPLY_S):
                while call_id not in self._replies:  # the gate ends the wait if this node is fenced
                    await self._news.wait()
                return _result(request, self._replies[call_id])
            raise StoreError(f"the node that has the session gave no answer in {REPLY_S} s")
        finally:
            self._tables.hang_up(call_id)

    async def _answer(self, perform: Perform, node_id: str, call_id: str, asker_id: str, text: str) -> None:
        try:
            question = msgspec.json.decode(text, type=_Question)
            request = msgspec.json.decode(question.params, type=METHODS[question.method])
            reply = _Reply(Raw(msgspec.json.encode(await perform(question.caller, request))))
        except ServiceError as error:
            message = str(error).encode(errors="replace").decode()
            reply = _Reply(code=error.code, message=message, elsewhere=isinstance(error, Elsewhere))
        except Exception:
            log.exception("a request from another node broke")
            reply = _Reply(code="internal_error", message="internal error on another node; see its daemon.log")
        if self._membership.node_id == node_id:
            self._tables.reply(call_id, asker_id, msgspec.json.encode(reply).decode())


def _result(request: AnyRequest, text: str | None) -> Any:
    if text is None and not request.repeatable:  # it may have changed files
        raise StoreError("the node that had the session has gone, and the request's outcome is unknown")
    if text is None or (reply := msgspec.json.decode(text, type=_Reply)).elsewhere:
        raise Elsewhere(None)
    if reply.code:
        raise (Outage(reply.message) if reply.code == "store_unreachable" else ServiceError(reply.code, reply.message))
    return msgspec.json.decode(reply.result, type=result_type(type(request)))
