"""The values that a user's settings for speed can take, and what adapters tell the compiler."""

from typing import Literal, TypeAlias, get_args

Strategy: TypeAlias = Literal["auto", "sparse", "select"]
Backend: TypeAlias = Literal["auto", "xla", "native"]

STRATEGIES, BACKENDS = get_args(Strategy), get_args(Backend)

SUITE_RESET = "suite_reset"  # the name of the function under `jit` that holds it
