import sys

from tests._compiler.native.fuzz.running import main

sys.exit(main())
