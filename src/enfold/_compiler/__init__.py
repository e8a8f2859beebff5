"""All that reads or rewrites a jaxpr, or uses JAX's internals. No other package may."""
