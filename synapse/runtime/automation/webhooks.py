"""Posting run endings and approval requests to the user's addresses, signed as Standard Webhooks."""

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
    def __init__(self, http: Http, announced: Announcements) -> None:
        self._http, self._announced = http, announced

    def names(self) -> list[str]:
        return list(load_global_settings().webhooks)

    async def post(self, name: str, item: Announcement) -> str:
        settings = load_global_settings().webhooks.get(name)
        if not settings or not is_usable_url(settings.url):
            raise NetworkError("its settings are gone, or its address is not valid")
        data = _facts(item) | (await self._content(item) if settings.content else {})
        body = msgspec.json.encode({"type": f"run.{item.status}", "timestamp": iso(item.created_us), "data": data})
        message_id, timestamp = f"msg_{item.run_id}_{item.turn_sequence}", str(now_us() // 10**6)
        key = base64.b64decode(settings.secret.removeprefix("whsec_"))
        signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        with trio.move_on_after(TIMEOUT_S):
            async with self._http.request("POST", settings.url, headers, body) as response:
                if response.status // 100 != 2:
                    raise NetworkError(f"it answered {response.status}")
                return f"it answered {response.status}"
        raise NetworkError(f"it did not answer within {TIMEOUT_S} s")

    async def _content(self, item: Announcement) -> dict[str, Any]:
        outcome = await self._announced.payload(item)
        if not isinstance(outcome, events.Outcome):
            return {}
        return {"answer": outcome.final_text, "error": outcome.error, "costUsd": outcome.cost_usd}


def _facts(item: Announcement) -> dict[str, Any]:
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


_KINDS = events.ENDING_KINDS | {events.TurnWaitingApproval.kind}
CONSUMER = Consumer("webhooks", _KINDS, Webhooks, Webhooks.names, Webhooks.post)
