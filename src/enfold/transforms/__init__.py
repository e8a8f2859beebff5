"""Rules from a space to a new space and a function. No environments, and no JAX transforms."""
