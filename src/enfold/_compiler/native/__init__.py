"""Compiling one instance's jaxpr to machine code, which XLA calls for a whole batch.

`call` is the way in. `program` turns the jaxpr into a short list of kinds of operation, with the
help of `expansions`. `emission` writes those as LLVM's text, by the rules in `elements` and
`indexing`. `kernel` has LLVM compile the text, and `runtime.ll` spreads the batch over threads.
"""
