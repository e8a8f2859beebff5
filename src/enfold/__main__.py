"""`python -m enfold`."""

import sys

from enfold.cli import main

if __name__ == "__main__":
    sys.exit(main())
