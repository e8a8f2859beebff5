"""Making machine code of that text, keeping it, and calling it from XLA or from Python."""
