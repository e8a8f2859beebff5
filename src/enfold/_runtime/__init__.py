"""Stepping from Python, with NumPy and Gymnasium alone.

The bridges are built on this package, and `enfold.export` copies it into each wheel. So its files
import only one another, by relative names, and never JAX.
"""
