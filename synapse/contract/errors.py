"""The errors that cross a layer. Each layer translates foreign errors into these at its edge."""

from typing import Literal

from synapse.contract.events import Reason


class SynapseError(Exception):
    """The root of every error that Synapse raises on purpose. Its text is written for the user."""


class ServiceError(SynapseError):
    """A refused request. Programs test `code`, which is the wire's `service_code`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class InvalidParams(ServiceError, ValueError):
    """A request's parameters are out of bounds. A client finds this as it builds the request."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid_params", message)


class SettingsError(ServiceError):
    """The settings, or the lack of them, allow no run."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid_settings", message)


class StoreError(ServiceError):
    """The database could not be read or written. Nothing was acknowledged."""

    def __init__(self, message: str) -> None:
        super().__init__("store_unavailable", message)


class Outage(StoreError):
    """A cluster's database is out of reach for now. A command may have taken effect, so repeat it with the same id."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = "store_unreachable"


class GitError(ServiceError):
    """git is missing, found no repository, or refused."""

    def __init__(self, message: str) -> None:
        super().__init__("git_unavailable", message)


class NetworkError(SynapseError):
    """An outgoing request got no whole answer."""


# What may make a failed model call work.
Remedy = Literal[
    "wait",  # Try the same request later.
    "shorten",  # Send fewer tokens.
    "lighten",  # Send fewer bytes.
    "images",  # Leave out the images.
    "reasoning",  # Leave out the reasoning state of earlier replies.
]


class ModelError(SynapseError):
    """A model call failed. `retry_after` is how many seconds the provider asks us to wait."""

    def __init__(self, message: str, remedy: Remedy | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.remedy = remedy
        self.retry_after = retry_after


class RunStopped(SynapseError):
    """A run cannot go on, because it reached its budget or one of its stages failed."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class ToolError(SynapseError):
    """A tool call failed. The text goes to the model, so it says what to try next."""
