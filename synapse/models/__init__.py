"""Calling a model.

`messages` describes a conversation in no provider's dialect. Each API has a codec (`chat`, `responses`, `anthropic`)
that turns a conversation into a request and a stream of events into a reply, and does no I/O. `client` is the one HTTP
layer under all of them. `providers` finds the endpoint for a model's name, and `failures` decides what an error means.
"""
