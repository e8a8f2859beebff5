"""Other libraries' interfaces, one module and one extra for each."""
