"""From a region to instructions, into vector lanes, and on to LLVM's text."""
