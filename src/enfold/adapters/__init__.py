"""One module for each suite. Importing this package imports none of them."""
