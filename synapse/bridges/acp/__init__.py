"""The daemon's sessions, as an agent of the Agent Client Protocol (ACP), version 1.

`editor` is the connection to the editor, and `agent` has the methods that the editor calls. `session` follows one
session that is open in the editor. The other modules only translate, and do no I/O: `inputs` from the editor's terms
to the daemon's, and `updates`, `calls`, `content` and `choices` the other way.
"""
