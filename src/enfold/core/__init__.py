"""Info, Environment, Wrapper, the lifting driver and the sparse reset."""
