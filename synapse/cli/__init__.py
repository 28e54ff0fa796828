"""The `synapse` command. It is a client of the daemon, and hosts one in its own process when none is running.

`main` is the entry point, and `group` finds the command in `commands`. Each command runs under
`command.daemon_command`, reaches the daemon through `attach`, and prints with `render`. The chat is in `chat`.
"""
