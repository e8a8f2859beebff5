"""The wrappers, by family. All are also exported from `enfold`."""
