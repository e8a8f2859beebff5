"""Gymnasium: any registered environment on the host, and its functional ones in JAX."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium.experimental.functional import FuncEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from enfold._base import Key, PyTree, check_count, is_default
from enfold.adapters._shared.base import AdapterState, created
from enfold.adapters._shared.gymnasium_spaces import from_gymnasium
from enfold.adapters._shared.limits import LimitedAdapter
from enfold.adapters._shared.options import FUNCTIONAL, check_suite_env, resolve_params
from enfold.adapters.host.gymnasium import mend
from enfold.adapters.host.vector import VectorEngine
from enfold.core import Environment, Info
from enfold.spaces import Space
from enfold.struct import assign
from enfold.wrappers.batches import VmapWrapper
from enfold.wrappers.episodes import AutoResetWrapper
from enfold.wrappers.host import on_host

__all__ = ["FunctionalAdapter", "create", "list_envs"]


class FunctionalAdapter(LimitedAdapter):
    """A Gymnasium `FuncEnv` that is written in JAX.

    Args:
        max_steps: The time limit, or None.
    """

    static_params = ("natural", "sutton_and_barto")  # Blackjack's rules

    def __post_init__(self) -> None:
        check_suite_env(self.suite_env, FuncEnv, "FunctionalAdapter(CartPoleFunctional())")
        assign(
            self, env_params=resolve_params(self.suite_env.get_default_params(), self.env_params)
        )
        super().__post_init__()

    @property
    def action_space(self) -> Space:
        return from_gymnasium(self.suite_env.action_space)

    def observation_bounds(self) -> Space:
        return from_gymnasium(self.suite_env.observation_space)

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        state = self.suite_env.initial(key, *self._params)
        return state, Info(self.suite_env.observation(state, key, *self._params), 0, False)

    def suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        env, params = self.suite_env, self._params
        after = env.transition(state, action, key, *params)
        reward = env.reward(state, action, after, key, *params)
        outcome = (jnp.reshape(x, ()) for x in (reward, env.terminal(after, key, *params)))
        extras = env.transition_info(state, action, after, *params)
        return after, Info(env.observation(after, key, *params), *outcome, suite=extras)

    @property
    def _params(self) -> tuple[PyTree, ...]:
        """Gymnasium passes none, so an environment without any may have no place for them."""
        return () if self.env_params is None else (self.env_params,)

    def render(self, state: AdapterState) -> np.ndarray:
        env = self.suite_env
        canvas, image = env.render_image(state.suite_state, env.render_init(), *self._params)
        env.render_close(canvas)
        return np.array(image, np.uint8)


def accepts(name: str) -> bool:
    """Whether `name` is registered, or has its module in front, as in `ale_py:ALE/Pong-v5`."""
    return ":" in name or (name in gymnasium.registry and not name.startswith("enfold"))


def list_envs() -> list[str]:
    """The ids that are registered with Gymnasium, apart from enfold's own and withdrawn ones."""
    return [
        name
        for name, spec in gymnasium.registry.items()
        if not name.startswith("enfold")
        and not getattr(spec.entry_point, "__name__", "").startswith("_raise_")
    ]


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    batch_size: int | None = None,
) -> Environment:
    """Build a batch on the host, or a functional environment; `env_kwargs` go to `gymnasium.make`.

    With no `batch_size`, a batch on the host has one instance, and a functional one has no batch.
    """
    env_id, options = f"gymnasium::{name}", dict(env_kwargs or {})
    check_count("batch_size", size := 1 if batch_size is None else batch_size)
    if name.startswith(FUNCTIONAL):
        made: Any = gymnasium.make(name, disable_env_checker=True, **options)
        limit = made.spec.max_episode_steps if is_default(max_steps) else max_steps
        functions = copy.copy(made.unwrapped.func_env)
        for method in [name for name, x in vars(functions).items() if callable(x)]:
            delattr(functions, method)  # jitted copies of its own methods
        env = created(FunctionalAdapter(functions, None, limit, id=env_id), name, options)
        return env if batch_size is None else VmapWrapper(AutoResetWrapper(env), batch_size)
    if not is_default(max_steps):
        options["max_episode_steps"] = -1 if max_steps is None else int(max_steps)
    probe = SyncVectorEnv([lambda: gymnasium.make(name, **options)])
    if "rgb_array" in probe.metadata.get("render_modes", ()):
        options.setdefault("render_mode", "rgb_array")
    makers = [lambda: gymnasium.make(name, **options)] * size
    batch = SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)
    mend(batch)
    with contextlib.closing(probe):
        return on_host(
            VectorEngine(batch, probe, batch.get_attr("spec")[0].max_episode_steps), env_id
        )
