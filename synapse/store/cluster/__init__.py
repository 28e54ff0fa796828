"""The tables and readers that only a cluster has."""
