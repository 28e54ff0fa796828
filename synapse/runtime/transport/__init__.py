"""The daemon's one listener, with wire v1 on its WebSockets and the HTTP API beside them.

A connection passes `hypercorn_adapter`, then `server`, which finds out who is calling. A WebSocket goes on to
`connection` and an HTTP request to `api`. Both turn bytes into request objects for the `AgentRuntimeService`.
"""
