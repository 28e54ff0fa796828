"""The store on PostgreSQL, for a cluster."""
