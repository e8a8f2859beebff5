"""craftax: open-ended survival games, with symbolic or pixel observations."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from craftax.craftax_env import make_craftax_env_from_name
from craftax.environment_base.environment_bases import EnvironmentAutoReset, EnvironmentNoAutoReset

from enfold._base import Key, PyTree
from enfold.adapters._shared.attributes import bind
from enfold.adapters._shared.base import NO_LIMIT, AdapterState, created
from enfold.adapters._shared.limits import ParamsAdapter
from enfold.adapters._shared.options import check_suite_env, layers, resolve_params
from enfold.adapters._shared.own import innermost, is_own, step_without_reset
from enfold.adapters._shared.spaces import convert_space
from enfold.core import Info
from enfold.spaces import Continuous, Space
from enfold.struct import assign

__all__ = ["CraftaxAdapter", "create", "list_envs"]

_NAMES = (
    "Craftax-Symbolic-v1",
    "Craftax-Pixels-v1",
    "Craftax-Classic-Symbolic-v1",
    "Craftax-Classic-Pixels-v1",
)


class CraftaxAdapter(ParamsAdapter):
    """A craftax environment: `CraftaxAdapter(make_craftax_env_from_name(name, False))`."""

    _limit_name = "max_timesteps"

    def __post_init__(self) -> None:
        example = 'CraftaxAdapter(make_craftax_env_from_name("Craftax-Symbolic-v1", False))'
        check_suite_env(
            list(layers(self.suite_env))[-1], EnvironmentAutoReset | EnvironmentNoAutoReset, example
        )
        assign(self, env_params=resolve_params(self.suite_env.default_params, self.env_params))

    def render(self, state: AdapterState) -> np.ndarray:
        pixels = _renderer(self._game)(innermost(state.suite_state))
        return np.clip(np.asarray(pixels), 0, 255).astype(np.uint8)

    @property
    def _game(self) -> str:
        classic = "craftax_classic" in type(self.env_params).__module__
        return "craftax.craftax_classic" if classic else "craftax.craftax"

    @property
    def _calls_step(self) -> bool:
        return is_own(self.suite_env, "craftax")

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        env = self.suite_env
        obs, state = (bind(env, {}).reset if self._calls_step else env.reset_env)(key, self._params)
        return state, Info(obs, 0, False)

    def suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        env, args = self.suite_env, (key, state, action, self._params)
        result = (
            step_without_reset(env, "reset_env", *args) if self._calls_step else env.step_env(*args)
        )
        obs, state, reward, done, extras = result
        in_time = self.step_count(state) < self._params.max_timesteps
        endless = self._with_limit(NO_LIMIT)
        terminated = done & (in_time | env.is_terminal(innermost(state), endless))
        # craftax shows its achievements only at an end that it knows of; a wrapper may add others.
        common = importlib.import_module(f"{self._game}.envs.common")
        report = getattr(common, "compute_score", None) or common.log_achievements_to_info
        so_far = {name: x for name, x in report(innermost(state), True).items() if name in extras}
        return state, Info(obs, reward, terminated, done, suite={**extras, **so_far})

    def step_count(self, state: PyTree) -> jax.Array:
        return innermost(state).timestep

    def observation_bounds(self) -> Space:
        declared: Any = convert_space(self.suite_env.observation_space(self._params))
        if len(declared.shape) != 1:
            return declared
        # After the map come scaled counts, such as health, which leave the declared [0, 1].
        symbolic = importlib.import_module(f"{self._game}.envs.craftax_symbolic_env")
        in_map = np.arange(declared.shape[0]) < symbolic.get_flat_map_obs_shape()
        return Continuous(np.where(in_map, 0, -np.inf), np.where(in_map, 1, np.inf))


@functools.cache
def _renderer(game: str) -> Callable[[PyTree], jax.Array]:
    size = importlib.import_module(f"{game}.constants").BLOCK_PIXEL_SIZE_IMG
    with contextlib.redirect_stdout(sys.stderr):  # craftax reports on its textures
        return jax.jit(
            importlib.import_module(f"{game}.renderer").make_craftax_pixel_renderer(size)
        )


def list_envs() -> list[str]:
    """craftax's ids."""
    return list(_NAMES)


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    env_params: Any = None,
) -> CraftaxAdapter:
    """Build an environment; `env_kwargs` may hold `static_env_params`."""
    with contextlib.redirect_stdout(sys.stderr):
        env = make_craftax_env_from_name(name, auto_reset=False)
    if env_kwargs:  # which craftax's factory does not take
        env = type(env)(**env_kwargs)
    params = resolve_params(env.default_params, env_params, max_timesteps=max_steps)
    return created(CraftaxAdapter(env, params, id=f"craftax::{name}"), env_kwargs)
