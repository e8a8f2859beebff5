"""The passes over whole arrays. Each is one file, from a region to a region."""
