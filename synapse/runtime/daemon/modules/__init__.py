"""The one list of modules. They start from the top and stop from the bottom."""

from synapse.runtime.daemon.modules import automation, foundation, serving, sessions

MODULES = (
    foundation.LOG,
    foundation.LEASE,
    foundation.SETTINGS,
    foundation.CATALOG,
    foundation.NODE,
    foundation.HTTP,
    foundation.MODELS,
    sessions.WORKSPACES,
    sessions.MCP,
    automation.WEBHOOKS,
    automation.DISPATCHER,
    sessions.ROUTER,
    sessions.SERVICE,
    serving.ACCESS,
    automation.SCHEDULES,
    automation.CLUSTER,
    automation.SCHEDULER,
    serving.CONSOLE,
    serving.SERVER,
    serving.SIGNALS,
)
