"""The two forms of a program: operations on whole arrays, and instructions on single elements."""
