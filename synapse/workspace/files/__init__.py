"""Reading, writing and searching the files of a workspace."""
