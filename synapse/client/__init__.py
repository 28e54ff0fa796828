"""A typed client of the daemon: `connect` for Trio, `connect_blocking` for plain code.

The requests that `call` takes are in `wire`, and the payloads that `Event.decode` gives are in `events`.

Each layer of the client is built on the one before it:

- `rpc` speaks JSON-RPC on one open WebSocket.
- `dialing` finds the daemon and opens such a connection.
- `reconnecting` replaces a connection that is lost, and repeats the calls that were cut off.
- `watch` turns a subscription into an iterator that outlives any one connection.
- `client` is what programs use, and `blocking` runs it in a thread.
"""

from synapse.client.blocking import BlockingClient, connect_blocking
from synapse.client.client import Client, connect
from synapse.client.dialing import NoDaemon
from synapse.client.rpc import ConnectionLost, Refused
from synapse.client.watch import Watch
from synapse.contract import events, wire
from synapse.contract.errors import ServiceError, SynapseError
from synapse.contract.wire.request import SessionRef

__all__ = [
    "BlockingClient",
    "Client",
    "ConnectionLost",
    "NoDaemon",
    "Refused",
    "ServiceError",
    "SessionRef",
    "SynapseError",
    "Watch",
    "connect",
    "connect_blocking",
    "events",
    "wire",
]
