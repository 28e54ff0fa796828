"""What a scripted model does, in no API's dialect, and what the fake APIs share.

A reply is a list of steps. A string is a piece of the answer, and the other steps are the classes below:

    world.model.script([Think("hm"), "Let me look.", read("a.py")], "It is fine.")
"""

import hashlib
import json
import threading
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass
class Think:
    """A piece of reasoning."""

    text: str


@dataclass
class Call:
    """A tool call. `arguments` is JSON text, which a test may break on purpose."""

    name: str
    arguments: str


def call(name, /, **arguments):
    return Call(name, json.dumps(arguments))


def shell(command, **more):
    return call("shell", command=command, **more)


def read(path, **more):
    return call("read_file", file_path=path, **more)


def write(path, content):
    return call("write_file", file_path=path, content=content)


def edit(path, old, new, **more):
    return call("edit_file", file_path=path, old_string=old, new_string=new, **more)


@dataclass
class Hold:
    """The stream goes silent until the test releases it, or the client hangs up."""

    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)
    abandoned: threading.Event = field(default_factory=threading.Event)


@dataclass
class Raw:
    """Bytes that go out as they are."""

    data: bytes


def raw_event(value):
    return Raw(b"data: %s\n\n" % json.dumps(value).encode())


@dataclass
class Stop:
    """The reply ends here, for this reason."""

    reason: str


class Cut:
    """The response ends here, with no word that the reply is complete."""


@dataclass
class Refuse:
    """The server answers with an error instead of a stream. This must be a reply's first step."""

    status: int
    message: str = "refused"
    headers: dict = field(default_factory=dict)


class Counts(NamedTuple):
    """The tokens that the server reports for a reply. `input` includes those that were cached."""

    input: int
    output: int
    cached: int


def seal(body, thought):
    """Stands for a signature or encrypted content, which only the model that made it accepts."""
    return hashlib.sha256(f"{body['model']} {thought}".encode()).hexdigest()


def sse(value):
    """One server-sent event, named after the value's type."""
    return b"event: %s\ndata: %s\n\n" % (value["type"].encode(), json.dumps(value).encode())


class Malformed(Exception):
    """A request that the real API would answer with 400."""


def require(condition, message):
    if not condition:
        raise Malformed(message)
