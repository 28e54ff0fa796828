"""The store on SQLite, for a daemon on its own."""
