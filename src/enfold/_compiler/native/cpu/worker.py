"""The program of a process that runs `machine.compile_text` for `workers.py`. It has no JAX."""

import importlib
import os
import pickle
import sys

if __name__ == "__main__":
    sys.path = [os.path.dirname(__file__), *sys.path, sys.argv[1]]  # The last one has llvmlite.
    machine = importlib.import_module("machine")
    with open(0, "rb") as requests, open(1, "wb") as answers:
        while requests.peek(1):
            text, target, *options = pickle.load(requests)
            pickle.dump(machine.compile_text(text, machine.Target(*target), *options), answers)
            answers.flush()
