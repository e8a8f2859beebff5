"""POPGym Arcade: pixel games, each with a partly observed twin."""

import inspect
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
import popgym_arcade
from gymnax.environments.environment import Environment as GymnaxEnvironment

from enfold._base import Key, PyTree, is_traced
from enfold.adapters._shared.attributes import bind
from enfold.adapters._shared.base import AdapterState, created
from enfold.adapters._shared.limits import LimitedAdapter
from enfold.adapters._shared.options import check_suite_env, resolve_params, with_fields
from enfold.adapters._shared.own import FAR_LIMIT, refuse_overrides, step_with_timeouts
from enfold.adapters._shared.spaces import convert_space
from enfold.core import Info
from enfold.core.compiling import call_compiled
from enfold.spaces import Continuous, Space
from enfold.struct import assign

__all__ = ["PopgymArcadeAdapter", "create", "list_envs"]

# The games keep their limit under one of these names, on the object or in the parameters.
_LIMITS = ("max_steps_in_episode", "max_episode_length")


class PopgymArcadeAdapter(LimitedAdapter):
    """A POPGym Arcade game: `PopgymArcadeAdapter(*popgym_arcade.make("CartPoleEasy"))`.

    Args:
        max_steps: The time limit. The game's own is part of its difficulty, so this can only be
            less.
    """

    _may_shorten = True

    def __post_init__(self) -> None:
        env = self.suite_env
        check_suite_env(
            env, GymnaxEnvironment, 'PopgymArcadeAdapter(*popgym_arcade.make("CartPoleEasy"))'
        )
        refuse_overrides(env, "popgym_arcade gymnax", step="step_env", reset="reset_env")
        assign(self, env_params=resolve_params(env.default_params, self.env_params))
        super().__post_init__()

    def _own_limit(self) -> Any:
        games = {base.__name__ for base in type(self.suite_env).__mro__}
        holder = self.env_params if games & {"Breakout", "Tetris"} else self.suite_env
        limit = next(getattr(holder, name) for name in _LIMITS if hasattr(holder, name))
        # These two look at the clock before it ticks.
        return limit + 1 if games & {"AutoEncode", "MineSweeper"} else limit

    def _limit_in_task(self) -> str:
        return "sets the difficulty and scales the reward"

    def replace(self, **changes: Any) -> Self:
        """Return a changed copy. Unless `max_steps` shortens the game, it follows `env_params`.

        Args:
            **changes: New values, by field.

        Returns:
            The copy.
        """
        own = self._own_limit()
        if own is self.max_steps or (not is_traced(self) and np.all(own == self.max_steps)):
            changes.setdefault("max_steps", "default")
        return super().replace(**changes)

    @property
    def action_space(self) -> Space:
        return convert_space(self.suite_env.action_space(self.env_params))

    def observation_bounds(self) -> Space:
        return Continuous(0, 255)

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        obs, state = self.suite_env.reset_env(key, self.env_params)
        return state, Info(obs, 0, False)

    def suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        def step(game: tuple[Any, PyTree]) -> tuple[PyTree, Info]:
            env, params = game
            obs, after, reward, done, _ = env.step_env(key, state, action, params)
            return after, Info(obs, reward, done)

        far = {name: FAR_LIMIT for name in _LIMITS if hasattr(self.env_params, name)}
        unlimited = (
            bind(self.suite_env, dict.fromkeys(_LIMITS, FAR_LIMIT)),
            with_fields(self.env_params, **far),
        )
        return step_with_timeouts(self, step, (self.suite_env, self.env_params), unlimited)

    def render(self, state: AdapterState) -> np.ndarray:
        return np.asarray(call_compiled(_draw, self, state.suite_state), np.uint8)


def _draw(adapter: PopgymArcadeAdapter, state: PyTree) -> jax.Array:
    env = adapter.suite_env
    known = {"params": adapter.env_params, "key": jax.random.key(0)}
    wanted = inspect.signature(env.render).parameters
    return env.render(state, **{name: x for name, x in known.items() if name in wanted})


def list_envs() -> list[str]:
    """The games, at each difficulty."""
    return list(popgym_arcade.registration.REGISTERED_ENVIRONMENTS)


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    env_params: Any = None,
) -> PopgymArcadeAdapter:
    """Build a game. `env_kwargs`, such as `partial_obs`, go to `popgym_arcade.make`."""
    env, default = popgym_arcade.make(name, **(env_kwargs or {}))
    params = resolve_params(default, env_params)
    adapter = PopgymArcadeAdapter(env, params, max_steps, id=f"popgym_arcade::{name}")
    return created(adapter, name, env_kwargs)
