"""What the core does not need in order to run a turn."""
