"""One driver for each peer, by the name that the command line takes."""

from .codex import Codex
from .direct import Direct
from .opencode import Opencode, OpencodeNoSnapshot
from .synapse import Ours

DRIVERS = {"ours": Ours, "codex": Codex, "opencode": Opencode, "opencode-nosnap": OpencodeNoSnapshot, "direct": Direct}
