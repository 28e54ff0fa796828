"""Several nodes on one machine. Each has a state directory of its own, and they share a token and a pepper."""

import copy
import secrets

from synapse.statedir import StateDir


def as_node(world, name):
    """The same machine, seen from the node of that name."""
    node = copy.copy(world)
    node.state = StateDir(world.config.parent / name)
    if not node.state.path.exists():
        node.state.path.mkdir(0o700)
        node.state.node_name.write_text(name)
        for file in (node.state.token, node.state.pepper):
            shared = world.config.parent / f"shared-{file.name}"
            if not shared.exists():
                shared.write_text(secrets.token_urlsafe(32))
            file.touch(0o600)
            file.write_text(shared.read_text())
    return node
