"""One daemon among several on PostgreSQL, which does all their coordination. Only a cluster imports this."""
