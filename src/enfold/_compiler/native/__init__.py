"""Compiling one instance's jaxpr to machine code, which XLA or Python calls for a whole batch.

`call` and `direct` are the ways in, and `pipeline` has the passes in their order. The manual's page
on the compiler says what each file does.
"""
