"""The one HTTP layer under every model call."""

import logging
from collections.abc import Container
from typing import Any, Protocol

import msgspec
import trio

from synapse.contract.errors import ModelError, NetworkError
from synapse.contract.health import State
from synapse.contract.runs import Api, Endpoint
from synapse.models import anthropic, chat, responses
from synapse.models.decoding import ReplyDecoder
from synapse.models.failures import classify
from synapse.models.messages import Listener, Prompt, Reply
from synapse.models.providers import api_key
from synapse.models.sse import MAX_EVENT_BYTES, EventParser
from synapse.network.exchange import Response
from synapse.network.http import Http

log = logging.getLogger(__name__)

FIRST_EVENT_TIMEOUT_S = 600  # a local model can take minutes to read a long prompt
PROGRESS_TIMEOUT_S = 300
CLOSE_TIMEOUT_S = 1  # from the end of the reply to the end of the response
MAX_RESPONSE_BYTES = 512 * 1024 * 1024
MAX_ERROR_BYTES = 64 * 1024


class Codec(Protocol):
    @property
    def PATH(self) -> str: ...

    @property
    def QUIRKS(self) -> tuple[str, ...]:
        """Words of a refusal that `encode_request` can then avoid."""

    @property
    def ReplyDecoder(self) -> type[ReplyDecoder]: ...

    def headers(self, key: str) -> dict[str, str]: ...

    def encode_request(self, endpoint: Endpoint, prompt: Prompt, quirks: Container[str]) -> dict[str, Any]:
        """The conversation comes last, so that each request extends the one before. None leaves a field out."""


CODECS: dict[Api, Codec] = {"chat": chat, "responses": responses, "anthropic": anthropic}


class ModelClient:
    def __init__(self, http: Http) -> None:
        self._http = http
        self._quirks: dict[str, frozenset[str]] = {}  # by origin
        self.troubles: dict[str, tuple[State, str]] = {}  # by provider address, if its latest call failed

    async def call(self, endpoint: Endpoint, prompt: Prompt, listener: Listener) -> Reply:
        """Stream one reply to `listener`."""
        key, decoder = api_key(endpoint), CODECS[endpoint.api].ReplyDecoder(listener)
        state: State = "degraded"
        try:
            if not (key.isascii() and key.isprintable()):
                raise ModelError(f"{endpoint.api_key_env} holds a character that no API key has")
            with trio.move_on_after(endpoint.stall_timeout_s or FIRST_EVENT_TIMEOUT_S) as patience:
                try:
                    while refusal := await self._stream(endpoint, key, prompt, decoder, patience):
                        status, error = refusal
                        if status not in (400, 422, 500) or not self._learn(endpoint, str(error)):
                            state = "unavailable" if status in (401, 402, 403) else state
                            raise error
                except NetworkError as error:
                    if not decoder.done:
                        state, lasting = "unavailable", "certificate" in str(error).lower()
                        message = f"the connection to {endpoint.base_url} failed: {error}"
                        raise ModelError(message, None if lasting else "wait") from None
            if patience.cancelled_caught and not (decoder.done or decoder.complete):
                raise ModelError(f"the model at {endpoint.base_url} stopped sending", "wait")
            reply = decoder.finish()
        except ModelError as error:
            message = str(error).replace(key, "[key]") if len(key) >= 8 else str(error)
            self.troubles[endpoint.base_url] = state, message
            log.warning("a call to %s failed", endpoint.base_url)
            raise ModelError(message, error.remedy, error.retry_after) from None
        self.troubles.pop(endpoint.base_url, None)
        return reply

    def _learn(self, endpoint: Endpoint, refusal: str) -> bool:
        known = self._quirks.get(endpoint.origin, frozenset())
        self._quirks[endpoint.origin] = known | {each for each in CODECS[endpoint.api].QUIRKS if each in refusal}
        return self._quirks[endpoint.origin] != known

    async def _stream(
        self, endpoint: Endpoint, key: str, prompt: Prompt, decoder: ReplyDecoder, patience: trio.CancelScope
    ) -> tuple[int, ModelError] | None:
        codec = CODECS[endpoint.api]
        fields = codec.encode_request(endpoint, prompt, self._quirks.get(endpoint.origin, ()))
        body = msgspec.json.encode(
            {"model": endpoint.name, "stream": True} | {name: each for name, each in fields.items() if each is not None}
        )
        del fields  # a long conversation's, held for the whole reply, would weigh on the garbage collector
        headers = {"Content-Type": "application/json", **codec.headers(key)}
        async with self._http.request("POST", endpoint.base_url + codec.PATH, headers, body) as response:
            if response.status != 200:
                return response.status, classify(
                    await response.read(MAX_ERROR_BYTES), response.status, response.headers
                )
            await _decode(response, decoder, patience, endpoint.stall_timeout_s or PROGRESS_TIMEOUT_S)
        return None


async def _decode(response: Response, decoder: ReplyDecoder, patience: trio.CancelScope, stall_s: float) -> None:
    parser, size, renewed = EventParser(), 0, 0.0
    async for chunk in response:
        if not size and chunk.lstrip().startswith((b"{", b"<")):  # no stream at all
            whole = chunk + await response.read(MAX_EVENT_BYTES)
            if whole.lstrip().startswith(b"<"):
                raise ModelError("the model server sent a web page; check its base URL, which often ends in /v1")
            decoder.feed(whole)
            return
        size += len(chunk) if size or chunk.strip() else 0
        if size > MAX_RESPONSE_BYTES:
            raise ModelError(f"the model server sent more than {MAX_RESPONSE_BYTES >> 20} MiB in one reply")
        if not decoder.done:
            decoder.feed(*(events := parser.feed(chunk)))
            now = trio.current_time()
            if decoder.done:
                patience.deadline = now + CLOSE_TIMEOUT_S
            elif now > renewed + min(1, stall_s / 4) and not all(map(_is_keep_alive, events)):
                patience.deadline, renewed = now + stall_s, now
    decoder.feed(*parser.finish())


def _is_keep_alive(data: bytes) -> bool:
    return len(data) < 60 and (b'"ping"' in data or b'"keepalive"' in data or not data.strip(b" {}"))
