"""The engines that step a batch on the host, in NumPy. Importing this package imports none."""
