"""From a jaxpr to a region. Rare operations are written with simpler ones on the way."""
