"""Several nodes on one machine. Each has a state directory of its own, and they share a token and a pepper."""

import copy
import secrets

from synapse.statedir import StateDir


def as_node(world, name):
    """Give the same world, as the node of that name sees it. The node's state directory is made at the first call."""
    folder = world.config.parent
    node = copy.copy(world)
    node.state = StateDir(folder / name)
    if not node.state.path.exists():
        node.state.path.mkdir(0o700)
        node.state.node_name.write_text(name)
        for file in (node.state.token, node.state.pepper):
            file.touch(0o600)
            file.write_text(_shared_secret(folder / f"shared-{file.name}"))
    return node


def _shared_secret(path):
    if not path.exists():
        path.write_text(secrets.token_urlsafe(32))
    return path.read_text()
