"""The errors that cross a layer."""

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
    """A request that the daemon would refuse, found as it is built."""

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
    """A cluster's database is out of reach for now. A command may have happened, so repeat it with its id."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = "store_unreachable"


class GitError(ServiceError):
    """git is missing, found no repository, or refused."""

    def __init__(self, message: str) -> None:
        super().__init__("git_unavailable", message)


class NetworkError(SynapseError):
    """An outgoing request got no whole answer."""


# What may help: waiting, a request of fewer tokens or of fewer bytes, or one without its images or its reasoning state.
Remedy = Literal["wait", "shorten", "lighten", "images", "reasoning"]


class ModelError(SynapseError):
    """A model call failed."""

    def __init__(self, message: str, remedy: Remedy | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.remedy, self.retry_after = remedy, retry_after


class RunStopped(SynapseError):
    """A budget was reached, or a stage failed."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class ToolError(SynapseError):
    """A tool call failed. The text goes to the model, so it says what to try next."""
