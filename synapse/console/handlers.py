"""The web console's share of the service: logging in, and rendering Markdown.

A login takes three steps. `synapse web` asks for an invitation, which is a ticket that it puts in a link. The page
trades that for a credential of its own. With the credential it gets another ticket for each WebSocket that it opens,
since a browser cannot send a header there.
"""

from functools import cache
from typing import Any

import trio

from synapse.contract.errors import ServiceError
from synapse.contract.ports import Principal
from synapse.contract.values import json_size, new_id, now_us
from synapse.contract.wire import console as wire
from synapse.contract.wire.access import Credential, Issued
from synapse.contract.wire.request import Permission
from synapse.runtime.service.keyring import Keyring
from synapse.runtime.service.operations import Operations
from synapse.store.store import Store

LOGIN_MS = 14 * 24 * 3600 * 1000
MAX_HIGHLIGHTED_CHARS = 20_000
MAX_HTML_BYTES = 1_000_000

_ALLOWED = frozenset(Permission) - {Permission.CONNECT, Permission.TOKEN_MANAGE, Permission.AUDIT_READ}

operations = Operations()


@operations.handler
async def invite(request: wire.InviteConsole, caller: Principal, keyring: Keyring, store: Store) -> wire.Ticket:
    if caller.credential:
        raise _not_its_step()
    return await _ticket(None, keyring, store)


@operations.handler
async def log_in(request: wire.LogIn, caller: Principal, keyring: Keyring) -> Issued:
    if caller.subject != wire.TICKET_SUBJECT:
        raise _not_its_step()
    credential_id = new_id()
    name = f"console-{credential_id[:6]}"
    now_ms = now_us() // 1000
    credential = Credential(credential_id, name, None, _ALLOWED, "full", now_ms, now_ms + LOGIN_MS, is_person=True)
    return Issued(await keyring.add(credential), credential)


@operations.handler
async def socket_ticket(
    request: wire.GetSocketTicket, caller: Principal, keyring: Keyring, store: Store
) -> wire.Ticket:
    if caller.credential is None or not caller.credential.is_person:
        raise _not_its_step()
    return await _ticket(caller.credential, keyring, store)


@operations.handler
async def render(request: wire.RenderMarkdown) -> wire.Rendered:
    html = await trio.to_thread.run_sync(lambda: _markdown().render(request.text))
    return wire.Rendered(html if json_size(html) <= MAX_HTML_BYTES else None)


async def _ticket(credential: Credential | None, keyring: Keyring, store: Store) -> wire.Ticket:
    ticket = keyring.issue_ticket(credential)
    await store.flush()
    return wire.Ticket(ticket)


def _not_its_step() -> ServiceError:
    return ServiceError("permission_denied", "this is no step of a console's login for this caller")


@cache
def _markdown() -> Any:
    """A renderer that passes no HTML on. It shows an image as a link, since fetching one tells its server something."""
    from markdown_it import MarkdownIt  # only a daemon with a console open pays for it

    return MarkdownIt("js-default", {"highlight": _highlight}).disable("image")


def _highlight(code: str, language: str, attributes: str) -> str:
    """The code as HTML, or an empty string to have it shown plainly."""
    from pygments import formatters, highlight, lexers, util

    if len(code) > MAX_HIGHLIGHTED_CHARS:
        return ""
    try:
        lexer = lexers.get_lexer_by_name(language)
    except util.ClassNotFound:
        return ""
    return highlight(code, lexer, formatters.HtmlFormatter(nowrap=True))
