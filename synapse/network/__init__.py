"""Outgoing HTTP, for models, web pages and webhooks.

From the top down: `pages` reads a web page as text, `http` pools connections and knows the proxies, `exchange` speaks
HTTP/1.1 on one connection, and `pacing` decides when its socket is read.
"""
