"""The program of a process that runs `machine.compile_text` for `workers.py`. It has no JAX."""

import importlib
import pickle
import sys

if __name__ == "__main__":
    sys.path.append(sys.argv[1])  # where llvmlite is
    machine = importlib.import_module("machine")  # from this folder
    while sys.stdin.buffer.peek(1):
        text, target, *options = pickle.load(sys.stdin.buffer)
        pickle.dump(
            machine.compile_text(text, machine.Target(*target), *options), sys.stdout.buffer
        )
        sys.stdout.buffer.flush()
