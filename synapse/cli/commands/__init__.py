"""One module for each command. `synapse.cli.group` imports a module only when its command is needed."""
