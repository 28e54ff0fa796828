"""The queries and writes of each table, in SQL that both databases understand."""
