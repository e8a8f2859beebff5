"""What the bridges that keep the state share.

`program.py` writes a stack's start and step as functions of arrays. `kernels.py` or `xla.py`
compiles them, and `runner.py` chooses between the two.
"""
