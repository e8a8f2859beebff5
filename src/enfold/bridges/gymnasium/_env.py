"""One instance as a `gymnasium.Env`."""

from typing import Any

import gymnasium

from enfold.bridges._runner import HasOneInstance, single_agent_runner
from enfold.core import Environment


def to_env(env: Environment, *, render_mode: str | None = None) -> gymnasium.Env:
    """Return a `gymnasium.Env` that takes and gives NumPy arrays.

    `reset(seed=s)` is `env.init(jax.random.key(s))`. `reset()` starts the next episode and keeps
    what outlives episodes, such as a normaliser's statistics.

    Args:
        env: One instance, with one agent.
        render_mode: "rgb_array", None, or "human" to watch each step in a window.

    Returns:
        The `gymnasium.Env`.

    Example:
        >>> env = to_env(enfold.create("enfold::CartPole-v1"))
        >>> obs, info = env.reset(seed=0)
        >>> env.step(1)[1:4]
        (1.0, False, False)
    """
    from enfold.bridges.gymnasium._human import WatchedEnv  # which subclasses EnfoldEnv

    return WatchedEnv(env) if render_mode == "human" else EnfoldEnv(env, render_mode)


class EnfoldEnv(HasOneInstance, gymnasium.Env):
    """What `to_env` returns."""

    def __init__(self, env: Environment, render_mode: str | None) -> None:
        self._runner = single_agent_runner(env, "to_env", render_mode)
        self.metadata, self.render_mode = self._runner.metadata, render_mode
        self.observation_space = self._runner.space("observation")
        self.action_space = self._runner.space("action")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        warn_unused(options)
        result = self._runner.reset([seed_for(self, seed)], self.np_random)
        self._generator = self.np_random
        return result["obs"], result["info"]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        result = self._runner.step(action)
        last = bool(result["terminated"]), bool(result["truncated"])
        return result["obs"], float(result["reward"]), *last, result["info"]


def seed_for(env: Any, seed: Any) -> Any:
    """The seed of a reset: with none given, that of a generator which no reset has used yet."""
    generator, used = env.np_random, vars(env).get("_generator")
    if seed is not None or generator is used or (used is None and env._runner.has_started):
        return seed
    # Gymnasium reports -1 for a generator that the user set.
    return env.np_random_seed if env.np_random_seed >= 0 else int(generator.integers(2**63))


def warn_unused(options: Any) -> None:
    """Say that reset options have no effect."""
    if options:
        gymnasium.logger.warn(
            f"An enfold environment takes no reset options, so {list(options)} had no effect. "
            "Set its parameters when you build it."
        )
