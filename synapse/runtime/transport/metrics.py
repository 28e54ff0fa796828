"""The daemon's diagnosis in Prometheus's text format."""

from typing import get_args

from synapse.contract.health import State
from synapse.contract.wire.daemon import Diagnosis

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def as_prometheus(diagnosis: Diagnosis) -> bytes:
    """Give a sample for each state of each capability, which is 1 for the state that it is in, and each gauge."""
    lines = ["# TYPE synapse_capability gauge"]
    for health in diagnosis.capabilities:
        name = _escape_label(health.capability)
        for state in get_args(State):
            value = 1 if health.state == state else 0
            lines.append(f'synapse_capability{{name="{name}",state="{state}"}} {value}')
    for name, value in diagnosis.gauges.items():
        metric_type = "counter" if name.endswith("_total") else "gauge"
        lines.append(f"# TYPE synapse_{name} {metric_type}")
        lines.append(f"synapse_{name} {value}")
    return "".join(f"{line}\n" for line in lines).encode()


def _escape_label(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
