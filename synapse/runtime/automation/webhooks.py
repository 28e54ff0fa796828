"""Posts the endings of runs, and their requests for approval, to the user's addresses.

Messages are signed as https://www.standardwebhooks.com specifies. Their order and their retries are the dispatcher's
business: each webhook is one lane of `CONSUMER`.
"""

import base64
import hmac
from typing import Any

import msgspec
import trio

from synapse.contract import events
from synapse.contract.errors import NetworkError
from synapse.contract.values import iso, now_us
from synapse.network.http import Http, is_usable_url
from synapse.runtime.dispatcher import Consumer
from synapse.settings import load_global_settings
from synapse.store.tables.announcements import Announcement, Announcements

TIMEOUT_S = 15


class Webhooks:
    """Sends one message at a time. It reads the settings at each use, so that a change needs no restart."""

    def __init__(self, http: Http, announcements: Announcements) -> None:
        self._http = http
        self._announcements = announcements

    def names(self) -> list[str]:
        return list(load_global_settings().webhooks)

    async def post(self, name: str, item: Announcement) -> str:
        """Send the item to the webhook of that name, and say how it answered. All but a 2xx raises `NetworkError`."""
        settings = load_global_settings().webhooks.get(name)
        if not settings or not is_usable_url(settings.url):
            raise NetworkError("its settings are gone, or its address is not valid")

        data = _facts(item)
        if settings.content:
            data |= await self._content(item)
        body = msgspec.json.encode({"type": f"run.{item.status}", "timestamp": iso(item.created_us), "data": data})
        message_id = f"msg_{item.run_id}_{item.turn_sequence}"  # a repeat has the same, so a receiver can drop it
        headers = _signed_headers(settings.secret, message_id, body)

        with trio.move_on_after(TIMEOUT_S):
            async with self._http.request("POST", settings.url, headers, body) as response:
                result = f"it answered {response.status}"
                if not 200 <= response.status < 300:
                    raise NetworkError(result)
                return result
        raise NetworkError(f"it did not answer within {TIMEOUT_S} s")

    async def _content(self, item: Announcement) -> dict[str, Any]:
        """Give the fields that a webhook gets only with `content = true`."""
        outcome = await self._announcements.payload(item)
        if not isinstance(outcome, events.Outcome):
            return {}
        return {"answer": outcome.final_text, "error": outcome.error, "costUsd": outcome.cost_usd}


def _facts(item: Announcement) -> dict[str, Any]:
    """Give the fields that every message has. None of them holds anything that was said or written."""
    return {
        "projectId": item.project_id,
        "runId": item.run_id,
        "status": item.status,
        "reason": item.reason,
        "sequence": item.turn_sequence,
        "type": item.kind,
        "actorType": item.actor,
        "createdAtMs": item.created_us // 1000,
    }


def _signed_headers(secret: str, message_id: str, body: bytes) -> dict[str, str]:
    timestamp = str(now_us() // 10**6)
    key = base64.b64decode(secret.removeprefix("whsec_"))
    signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


CONSUMER = Consumer(
    name="webhooks",
    kinds=events.ENDING_KINDS | {events.TurnWaitingApproval.kind},
    uses=Webhooks,
    lanes=Webhooks.names,
    handle=Webhooks.post,
    lane_label="webhook",
)
