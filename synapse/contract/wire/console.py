"""The operations that the web console needs.

The daemon's token never reaches a browser. Its holder gets a ticket instead, and the browser exchanges that for a
credential of its own. A browser cannot set a header on a WebSocket, so it opens each one with another ticket.
"""

from typing import Annotated

from msgspec import Meta, Struct

from synapse.contract.wire.access import Issued
from synapse.contract.wire.request import Permission, Request

TICKET_PREFIX = "tkt_"
TICKET_SUBJECT = "console-ticket"


class Ticket(Struct):
    """A secret that is good once, for a minute."""

    ticket: str


class InviteConsole(Request[Ticket]):
    """Get a ticket with which a browser can log in. Only the daemon's own token gets one."""

    method = "console.invite"
    needs = Permission.TOKEN_MANAGE
    spans_projects = True


class LogIn(Request[Issued]):
    """Exchange that ticket, sent as the bearer, for a console's credential."""

    method = "console.login"
    route = "POST /console/login"
    needs = Permission.CONNECT


class GetSocketTicket(Request[Ticket]):
    """A ticket that opens one WebSocket for a console, as a subprotocol beside `synapse`."""

    method = "console.ticket"
    route = "POST /console/ticket"
    needs = Permission.CONNECT


class Rendered(Struct):
    """The HTML of a Markdown text."""

    html: str | None  # This is null if it would not fit in a frame.


class RenderMarkdown(Request[Rendered]):
    """Turn Markdown into HTML that runs nothing and loads nothing."""

    method = "markdown.render"
    needs = Permission.SESSION_READ
    text: Annotated[str, Meta(max_length=200_000)]
