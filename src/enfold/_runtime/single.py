"""A runner of one instance as a `gymnasium.Env`."""

from typing import Any

import gymnasium

from .runner import Runner


class SingleEnv(gymnasium.Env):
    """Takes and gives NumPy arrays."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self.metadata = runner, runner.metadata
        self.observation_space = runner.space("observation")
        self.action_space = runner.space("action")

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
