"""Which remedy each provider's error gets."""

import json

import pytest

from synapse.models.failures import classify

# The Responses API echoes the request around its error. These words in it must not be taken for the cause.
ECHO = {"instructions": "mind the context window", "reasoning": {"effort": "high"}}


@pytest.mark.parametrize(
    ("status", "body", "remedy"),
    [
        (None, {"response": ECHO | {"error": {"code": "server_error", "message": "sorry"}}}, "wait"),
        (None, {"response": ECHO | {"error": {"code": "rate_limit_exceeded", "message": "token limit"}}}, "wait"),
        (None, {"response": ECHO | {"error": {"code": "context_length_exceeded", "message": "no"}}}, "shorten"),
        (None, {"error": {"type": "overloaded_error", "message": "Overloaded"}}, "wait"),
        (400, {"error": {"message": "prompt is too long: 210000 tokens > 200000 maximum"}}, "shorten"),
        (400, {"error": {"message": "Your credit balance is too low"}}, None),
        (429, {"error": {"message": "Request too large for gpt-4o on tokens per min (TPM)"}}, "shorten"),
        (413, {"error": {"type": "request_too_large"}}, "lighten"),
        (503, {"error": "Capacity is being provisioned for llama-vision"}, "wait"),
    ],
)
def test_what_an_error_means(status, body, remedy):
    assert classify(json.dumps(body).encode(), status).remedy == remedy
