"""Keeps sessions busy on real daemons, kills those at random, and then checks that nothing was lost or done twice.

`rounds.py` runs one round, against one daemon or against the three of `cluster.py`. `actors.py` plays the model, the
users and the network. `checker.py` compares what they saw with what is stored, and `faults.py` plants a fault for it
to find.

`overlaps.py` is a program of its own, which kills nothing. It is the long form of the test of overlapping requests.
"""
