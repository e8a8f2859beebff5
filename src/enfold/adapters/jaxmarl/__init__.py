"""JaxMARL: particle worlds, SMAX, Hanabi, Overcooked and other tasks for several agents."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, is_default
from enfold.adapters._shared.attributes import AttributeAdapter, bind
from enfold.adapters._shared.base import AdapterState, created, legal_or_any, refuse_no_limit
from enfold.adapters._shared.options import check_suite_env, layers
from enfold.adapters._shared.own import (
    FAR_LIMIT,
    innermost,
    own_methods,
    require_is_timeout,
    step_with_timeouts,
    step_without_reset,
)
from enfold.adapters._shared.quiet_jaxmarl import jaxmarl
from enfold.adapters._shared.spaces import convert_space
from enfold.adapters.jaxmarl._render import draw
from enfold.adapters.jaxmarl._rules import Rules, rules_for
from enfold.core import Info
from enfold.spaces import PyTreeSpace, Space

__all__ = ["JaxMarlAdapter", "create", "list_envs"]


class JaxMarlAdapter(AttributeAdapter):
    """A JaxMARL `MultiAgentEnv`, stepped without its auto-reset. It may be inside wrappers.

    The agents keep JaxMARL's names; those that it only numbers become `agent_0`, `agent_1`, ...
    Its `world_state` is `info.global_obs`, and its infos are `info.suite`.

    Args:
        env_params: Physical constants and reward weights, by JaxMARL's attribute names.
        max_steps: The number of steps after which an episode is truncated.
    """

    _may_shorten = True

    def __post_init__(self) -> None:
        example = 'JaxMarlAdapter(jaxmarl.make("hanabi"))'
        check_suite_env(_task(self.suite_env), jaxmarl.environments.MultiAgentEnv, example)
        if any(hasattr(type(layer), "batch_step") for layer in layers(self.suite_env)):
            raise ValueError(
                "JaxMARL's rollout manager steps a batch. Pass the environment without it, and "
                "use enfold's VmapWrapper."
            )
        super().__post_init__()
        if self.max_steps is None and self._rules.observes_limit:
            refuse_no_limit(self._name, "is part of the observation")

    @property
    def _rules(self) -> Rules:
        return rules_for(_task(self.suite_env))

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(a if isinstance(a, str) else f"agent_{a}" for a in self.suite_env.agents)

    @property
    def turn_based(self) -> bool:
        return self._rules.turn_based

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {**super().metadata, "render_fps": 2 if self.turn_based else 10}

    @property
    def action_space(self) -> Space:
        return self._convert(self.suite_env.action_space)

    def observation_bounds(self) -> Space | None:
        return self._convert(self.suite_env.observation_space) if self._rules.bounded else None

    def _convert(self, space_of: Any) -> Space:
        return PyTreeSpace(self._named(convert_space(space_of(a)) for a in self.suite_env.agents))

    def _named(self, values: Iterable[Any]) -> dict[str, Any]:
        return dict(zip(self.agents, values, strict=True))

    def _param_names(self) -> Iterable[str]:
        return self._rules.params

    def _own_limit(self) -> int | None:
        return self._rules.limit()

    def _limit_in_task(self) -> str | None:
        return self._rules.limit_in_task

    def suite_reset(self, key: Key) -> tuple[PyTree, Info]:
        rules = self._rules.bound(self.env_params, self.max_steps)
        obs, state = self._around(rules.env).reset(key)
        return state, Info(
            reward=0, terminated=False, **self._seen(rules, obs, innermost(state), {})
        )

    def suite_step(self, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        if type(self._rules) is Rules and self._rules.limit() is None:
            require_is_timeout(self)
        later = FAR_LIMIT if type(self._rules) is Rules else None
        return step_with_timeouts(
            self, lambda limit: self._step(limit, key, state, action), self.max_steps, later
        )

    def _step(self, limit: Any, key: Key, state: PyTree, action: PyTree) -> tuple[PyTree, Info]:
        rules = self._rules.bound(self.env_params, limit)
        actions = rules.pack([action[agent] for agent in self.agents])
        env, state = self._around(rules.env), jax.tree.map(lambda x: x, state)
        if env is not rules.env or own_methods(self.suite_env, "jaxmarl", "step"):
            obs, after, rewards, dones, extras = step_without_reset(
                env, "reset", key, state, actions
            )
        else:
            obs, after, rewards, dones, extras = env.step_env(key, state, actions)
        done = jnp.asarray(dones["__all__"], bool)
        return after, Info(
            reward=self._named(jnp.reshape(rewards[a], ()) for a in rules.env.agents),
            terminated=done & rules.is_termination(innermost(state), actions, innermost(after)),
            truncated=done,
            **self._seen(rules, obs, innermost(after), dones),
            **({"suite": extras} if extras else {}),
        )

    def _around(self, task: Any) -> Any:
        """`task` inside copies of the wrappers that `suite_env` has."""
        wrappers = list(
            itertools.takewhile(lambda x: x is not _task(self.suite_env), layers(self.suite_env))
        )
        for wrapper in reversed(wrappers):
            task, inner = bind(wrapper, {}), task
            task._env = inner
        return task

    def _seen(self, rules: Rules, obs: Any, state: PyTree, dones: Any) -> dict[str, Any]:
        """What the agents see before they act."""
        views, world = rules.unpack(obs)
        world = rules.world(state) if world is None else world
        alive = rules.alive(state, dones)
        seen = {
            "obs": self._named(views),
            "alive": self._named(alive),
            "active": self._named(rules.active(state, alive)),
        }
        if (masks := rules.masks(state)) is not None:
            seen["action_mask"] = self._named(legal_or_any(masks[a]) for a in rules.env.agents)
        return seen if world is None else {**seen, "global_obs": world}

    def render(self, state: AdapterState) -> np.ndarray:
        env = self._rules.bound(self.env_params, self.max_steps).env
        picture = draw(env, innermost(state.suite_state))
        return super().render(state) if picture is None else picture


def _task(env: Any) -> Any:
    """The environment inside JaxMARL's wrappers."""
    kind = jaxmarl.environments.MultiAgentEnv
    return next((layer for layer in layers(env) if isinstance(layer, kind)), env)


def list_envs() -> list[str]:
    """The names that JaxMARL registers."""
    return list(jaxmarl.registered_envs)


def create(
    name: str,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: Any = "default",
    env_params: Mapping[str, Any] | None = None,
) -> JaxMarlAdapter:
    """Build an environment. `env_kwargs` go to `jaxmarl.make`."""
    kwargs, env_id = dict(env_kwargs or {}), f"jaxmarl::{name}"
    if name.startswith("JaxRobotarium") and not jaxmarl.environments.SUBMODULE_ENVIRONMENTS:
        raise ImportError(
            f"{env_id} needs the package jaxrobotarium, which is not installed. "
            "Install JaxRobotarium from its source repository."
        )
    if name == "LearnedPolicyEnemySMAX" and not {"policy", "params"} <= kwargs.keys():
        raise ValueError(
            f"{env_id} needs a trained policy for the enemy. "
            "Pass env_kwargs={'policy': network, 'params': its_parameters}."
        )
    env = jaxmarl.make(name, **kwargs)
    if hasattr(env, "num_outer_steps") and not is_default(max_steps) and max_steps is not None:
        rounds = -(-int(max_steps) // env.num_inner_steps)
        if rounds > env.num_outer_steps:
            kwargs["num_outer_steps"] = rounds
            env = jaxmarl.make(name, **kwargs)
    return created(JaxMarlAdapter(env, env_params, max_steps, id=env_id), name, kwargs)
