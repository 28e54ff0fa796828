"""The sandbox: what a command can see and change, and the guard on git's control files."""
