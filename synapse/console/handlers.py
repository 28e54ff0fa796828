"""The web console's share of the service: logging in, and Markdown."""

from functools import cache
from typing import Any

import trio

from synapse.contract.errors import ServiceError
from synapse.contract.values import json_size, new_id, now_us
from synapse.contract.wire import console as wire
from synapse.contract.wire.access import Credential, Issued
from synapse.contract.wire.request import Permission
from synapse.runtime.service.keyring import Keyring
from synapse.runtime.service.operations import Call, Operations

LOGIN_DAYS = 14
MAX_HIGHLIGHTED_CHARS = 20_000
MAX_HTML_BYTES = 1_000_000

_ALLOWED = frozenset(Permission) - {Permission.CONNECT, Permission.TOKEN_MANAGE, Permission.AUDIT_READ}

operations = Operations()


@operations.handler
async def invite(call: Call, request: wire.InviteConsole) -> wire.Ticket:
    _require(not call.caller.credential)
    return await _ticket(call)


@operations.handler
async def log_in(call: Call, request: wire.LogIn) -> Issued:
    _require(call.caller.subject == wire.TICKET_SUBJECT)
    name, now_ms = new_id(), now_us() // 1000
    credential = Credential(
        name, f"console-{name[:6]}", None, _ALLOWED, "full", now_ms, now_ms + LOGIN_DAYS * 86_400_000, True
    )
    return Issued(await call.get(Keyring).add(credential), credential)


@operations.handler
async def socket_ticket(call: Call, request: wire.GetSocketTicket) -> wire.Ticket:
    _require(bool(call.caller.credential and call.caller.credential.is_person))
    return await _ticket(call)


@operations.handler
async def render(call: Call, request: wire.RenderMarkdown) -> wire.Rendered:
    html = await trio.to_thread.run_sync(lambda: _markdown().render(request.text))
    return wire.Rendered(html if json_size(html) <= MAX_HTML_BYTES else None)


async def _ticket(call: Call) -> wire.Ticket:
    ticket = call.get(Keyring).issue_ticket(call.caller.credential)
    await call.store.flush()
    return wire.Ticket(ticket)


def _require(allowed: bool) -> None:
    if not allowed:
        raise ServiceError("permission_denied", "this is no step of a console's login for this caller")


@cache
def _markdown() -> Any:
    """With no HTML, and an image as a link, since fetching one would tell its server something."""
    from markdown_it import MarkdownIt  # only a daemon with a console open pays for it

    return MarkdownIt("js-default", {"highlight": _highlight}).disable("image")


def _highlight(code: str, language: str, attributes: str) -> str:
    from pygments import formatters, highlight, lexers, util

    try:
        lexer = lexers.get_lexer_by_name(language)
    except util.ClassNotFound:
        return ""
    return highlight(code, lexer, formatters.HtmlFormatter(nowrap=True)) if len(code) <= MAX_HIGHLIGHTED_CHARS else ""
