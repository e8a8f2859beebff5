import os

# The tests spend their time compiling, so trade the speed of the compiled code for that.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
