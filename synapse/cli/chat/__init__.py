"""The terminal chat, which runs in two threads.

The main thread runs Trio. It talks to the daemon (`session`) and prints what is final (`display`). The other thread
runs prompt_toolkit (`screen`), which redraws the prompt at the bottom of the terminal. They exchange only the values
in `messages`, and `loop` ties them together.

The prompt appears before the rest is imported. So `screen`, and all that it imports, use neither Trio nor the client.
"""
