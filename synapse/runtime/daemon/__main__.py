"""`python -m synapse.runtime.daemon`, which is the same as `synapse-runtime`."""

from synapse.runtime.daemon.entry import main

main()
