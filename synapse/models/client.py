"""The one HTTP layer under every model call.

A call makes one request, and repeats it only if the server's refusal names a quirk that the codec can avoid. Whether
to try again after any other failure is for the caller to decide, with `failures.Retries`.
"""

import logging
from collections import defaultdict
from functools import cache

import msgspec
import trio

from synapse.contract.errors import ModelError, NetworkError, Remedy
from synapse.contract.health import State
from synapse.contract.runs import Api, Endpoint
from synapse.models.codec import Codec, ReplyDecoder
from synapse.models.failures import classify
from synapse.models.messages import Listener, Prompt, Reply
from synapse.models.providers import Trouble, api_key
from synapse.models.sse import MAX_EVENT_BYTES, EventParser
from synapse.network.exchange import Response
from synapse.network.http import Http

log = logging.getLogger(__name__)

FIRST_EVENT_TIMEOUT_S = 600  # A local model can take minutes to read a long prompt.
PROGRESS_TIMEOUT_S = 300
CLOSE_TIMEOUT_S = 1  # This runs from the end of the reply to the end of the response.
MAX_RESPONSE_BYTES = 512 * 1024 * 1024
MAX_ERROR_BYTES = 64 * 1024
MIN_REDACTED_KEY_CHARS = 8  # A shorter key is a placeholder, and would match ordinary words.

_QUIRK_STATUSES = (400, 422, 500)
_ACCOUNT_STATUSES = (401, 402, 403)


@cache
def codec_for(api: Api) -> Codec:
    """Load an API's codec. That waits for its first use, because most daemons only ever speak one API."""
    match api:
        case "chat":
            from synapse.models.chat import CODEC
        case "responses":
            from synapse.models.responses import CODEC
        case "anthropic":
            from synapse.models.anthropic import CODEC
    return CODEC


class _ProviderUnavailable(ModelError):
    """The provider is out of reach or refuses the account, so no other request would fare better."""


class ModelClient:
    """Calls models. It remembers each server's quirks, and which providers are failing."""

    def __init__(self, http: Http) -> None:
        self._http = http
        self._quirks_by_origin: defaultdict[str, set[str]] = defaultdict(set)
        self.troubles: dict[str, Trouble] = {}  # This has each base URL whose latest call failed.

    async def call(self, endpoint: Endpoint, prompt: Prompt, listener: Listener) -> Reply:
        """Stream one reply's text to `listener` and return the rest of it, or raise `ModelError`."""
        key = api_key(endpoint)
        try:
            reply = await self._call(endpoint, key, prompt, listener)
        except ModelError as error:
            message = str(error)
            if len(key) >= MIN_REDACTED_KEY_CHARS:  # Some servers echo the key that they refuse.
                message = message.replace(key, "[key]")
            state: State = "unavailable" if isinstance(error, _ProviderUnavailable) else "degraded"
            self.troubles[endpoint.base_url] = Trouble(state, message)
            log.warning("a call to %s failed", endpoint.base_url)
            raise ModelError(message, error.remedy, error.retry_after) from None
        self.troubles.pop(endpoint.base_url, None)
        return reply

    async def _call(self, endpoint: Endpoint, key: str, prompt: Prompt, listener: Listener) -> Reply:
        if not (key.isascii() and key.isprintable()):
            raise ModelError(f"{endpoint.api_key_env} holds a character that no API key has")
        decoder = codec_for(endpoint.api).decoder(listener)
        with trio.move_on_after(endpoint.stall_timeout_s or FIRST_EVENT_TIMEOUT_S) as stall_scope:
            try:
                await self._request(endpoint, key, prompt, decoder, stall_scope)
            except NetworkError as error:
                if not decoder.stream_ended:
                    remedy: Remedy | None = None if "certificate" in str(error).lower() else "wait"
                    message = f"the connection to {endpoint.base_url} failed: {error}"
                    raise _ProviderUnavailable(message, remedy) from None
        if stall_scope.cancelled_caught and not (decoder.stream_ended or decoder.reply_ended):
            raise ModelError(f"the model at {endpoint.base_url} stopped sending", "wait")
        return decoder.finish()

    async def _request(
        self, endpoint: Endpoint, key: str, prompt: Prompt, decoder: ReplyDecoder, stall_scope: trio.CancelScope
    ) -> None:
        """Send the request, again after each refusal that teaches a new quirk, and feed the reply to `decoder`."""
        codec = codec_for(endpoint.api)
        url = endpoint.base_url + codec.path
        headers = {"Content-Type": "application/json", **codec.headers(key)}
        known_quirks = self._quirks_by_origin[endpoint.origin]
        while True:
            avoided = frozenset(known_quirks)
            body = _encode_body(codec, endpoint, prompt, avoided)
            async with self._http.request("POST", url, headers, body) as response:
                if response.status == 200:
                    await _read_reply(response, decoder, stall_scope, endpoint.stall_timeout_s or PROGRESS_TIMEOUT_S)
                    return
                error = classify(await response.read(MAX_ERROR_BYTES), response.status, response.headers)
            if response.status in _ACCOUNT_STATUSES:
                raise _ProviderUnavailable(str(error), error.remedy, error.retry_after)
            named_quirks = {quirk for quirk in codec.quirks if quirk in str(error)}
            # The comparison is with what this request avoided. Another call may have learnt the quirk meanwhile.
            if response.status not in _QUIRK_STATUSES or named_quirks <= avoided:
                raise error
            known_quirks.update(named_quirks)


def _encode_body(codec: Codec, endpoint: Endpoint, prompt: Prompt, quirks: frozenset[str]) -> bytes:
    """Only the bytes outlive this. A long conversation's objects, held for a whole reply, would slow the collector."""
    fields: dict[str, object] = {"model": endpoint.name, "stream": True}
    for name, value in codec.encode_request(endpoint, prompt, quirks).items():
        if value is not None:
            fields[name] = value
    return msgspec.json.encode(fields)


async def _read_reply(response: Response, decoder: ReplyDecoder, stall_scope: trio.CancelScope, stall_s: float) -> None:
    """Feed a response to the decoder, and move the scope's deadline on for as long as the reply makes progress."""
    parser = EventParser()
    size = 0  # Blank chunks before the first content do not count.
    renewal_interval_s = min(1, stall_s / 4)  # Moving a deadline is too costly to do for each chunk.
    next_renewal = 0.0
    async for chunk in response:
        if size == 0:
            start = chunk.lstrip()
            if start.startswith((b"{", b"<")):
                await _read_unstreamed(chunk, response, decoder)
                return
            if not start:
                continue
        size += len(chunk)
        if size > MAX_RESPONSE_BYTES:
            raise ModelError(f"the model server sent more than {MAX_RESPONSE_BYTES >> 20} MiB in one reply")
        if decoder.stream_ended:
            continue  # The response is read to its end, so that its connection can be used again.
        events = parser.feed(chunk)
        decoder.feed(*events)
        now = trio.current_time()
        if decoder.stream_ended:
            stall_scope.deadline = now + CLOSE_TIMEOUT_S
        elif now > next_renewal and not all(map(_is_keep_alive, events)):
            stall_scope.deadline = now + stall_s
            next_renewal = now + renewal_interval_s
    decoder.feed(*parser.finish())


async def _read_unstreamed(first_chunk: bytes, response: Response, decoder: ReplyDecoder) -> None:
    if first_chunk.lstrip().startswith(b"<"):
        raise ModelError("the model server sent a web page; check its base URL, which often ends in /v1")
    decoder.feed(first_chunk + await response.read(MAX_EVENT_BYTES))


def _is_keep_alive(data: bytes) -> bool:
    if len(data) >= 60:
        return False
    return b'"ping"' in data or b'"keepalive"' in data or not data.strip(b" {}")
