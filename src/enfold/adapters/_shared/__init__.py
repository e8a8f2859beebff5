"""What the adapters share. Importing this package imports no suite."""
