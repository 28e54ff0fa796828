"""The web console: its static files, and the operations that only it uses."""
