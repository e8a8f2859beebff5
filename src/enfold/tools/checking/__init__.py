"""`check_env`: whether an environment keeps the contract."""

import jax

from enfold._base import Key, as_key, check_count
from enfold.core import Environment, check_environment
from enfold.core.backend import noted
from enfold.tools.checking._errors import ContractError
from enfold.tools.checking._play import check_play
from enfold.tools.checking._types import check_fields, check_types

__all__ = ["ContractError", "check_env"]


def check_env(
    env: Environment, key: Key | None = None, *, num_steps: int = 1000, find_resets: bool = True
) -> None:
    """Raise a `ContractError`, which names the leaf and the remedy, if `env` breaks the contract.

    Tracing finds drift in structure, shape, dtype and weak type, mutated inputs, and causes of
    retracing. Random legal play then finds observations outside their space, non-determinism,
    hidden resets, and breaches of the rules for flags, masks and agents. It compiles `init` and
    `step`, and `reset` too if that keeps any state.

    Args:
        env: An environment or any stack of wrappers.
        key: The source of starts and actions. By default, seed 0.
        num_steps: How long to play, over as many episodes as that takes.
        find_resets: Whether to look for hidden resets. Turn it off for a task whose every episode
            end really does put a counter, or the whole state, back to its first value.

    Example:
        >>> enfold.check_env(enfold.create("enfold::CartPole-v1"), num_steps=50)
    """
    check_environment(env, "check_env")
    check_count("num_steps", num_steps)
    key = jax.random.key(0) if key is None else as_key(key)
    check_fields(env)
    check_types(noted(env, "xla"), key)  # A kernel steps a copy, which would hide a mutation.
    check_play(env, key, num_steps, find_resets)
