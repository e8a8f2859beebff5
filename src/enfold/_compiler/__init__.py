"""All that reads or changes a jaxpr, or uses JAX's internals. No other package may."""
