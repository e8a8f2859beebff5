"""Runs a stack of wrappers: stepping, lifting over batches and agents, and the order rules."""
