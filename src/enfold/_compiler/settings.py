"""The values that a user's settings for speed can take."""

from typing import Literal, TypeAlias, get_args

Strategy: TypeAlias = Literal["auto", "sparse", "select"]
Backend: TypeAlias = Literal["auto", "xla", "native"]

STRATEGIES, BACKENDS = get_args(Strategy), get_args(Backend)
