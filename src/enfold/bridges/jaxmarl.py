"""enfold environments as JaxMARL's, for its baselines."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from enfold._base import Key, PyTree, select
from enfold.adapters._shared.quiet_jaxmarl import jaxmarl
from enfold.bridges._pure import (
    HasStack,
    SpaceKinds,
    TrainerState,
    check_stack,
    extras_of,
    first_step,
    next_step,
)
from enfold.bridges._trees import plain
from enfold.core import Environment, Info
from enfold.wrappers.episodes import beneath_auto_reset, time_limit

__all__ = ["to_jaxmarl"]

_spaces = jaxmarl.environments.spaces
_SPACES = SpaceKinds(
    _spaces.Discrete,
    lambda n: _spaces.MultiDiscrete(n) if n.ndim == 1 else _spaces.Box(0, n - 1, n.shape, "int32"),
    _spaces.Box,
    _spaces.Dict,
    _spaces.Tuple,
)


def to_jaxmarl(
    env: Environment,
    extras: Sequence[str] = (),
    name: str | None = None,
    integer_shapes: bool = False,
) -> jaxmarl.environments.MultiAgentEnv:
    """Return a `MultiAgentEnv` whose `step` resets only the instances that ended.

    `global_obs` is `obs["world_state"]`. The baselines expect one number for each agent in every
    info, so it has `terminated`, `truncated` and the `extras` that are asked for. The true
    successor is `state.next_obs`.

    Args:
        env: One instance, with values in dicts by agent. A single agent becomes `agent_0`.
        extras: Names of the stack's or the suite's extras to put in the info, such as Overcooked's
            "shaped_reward".
        name: The environment's `name`, by default its id or class. The Q-learners use masks only
            if it has "smax" or "hanabi" in it.
        integer_shapes: Whether the space of a flat observation has its length as its `shape`, in
            place of a tuple. The baselines for Hanabi need that.

    Returns:
        The JaxMARL environment.
    """
    check_stack(env, "to_jaxmarl", several_agents=True)
    if env.traits.stacks_agents:
        raise ValueError("to_jaxmarl needs values by agent. Leave out StackAgentsWrapper.")
    if isinstance(extras, str):
        raise TypeError(f"extras is a list of names. Write extras=[{extras!r}].")
    bridge = _EnfoldMultiAgentEnv(env, tuple(extras), name)
    for space in bridge.observation_spaces.values() if integer_shapes else ():
        if len(getattr(space, "shape", ())) != 1:
            raise ValueError(
                "integer_shapes needs a flat observation. Add FlattenObservationWrapper."
            )
        (space.shape,) = space.shape
    return bridge


class _State(TrainerState):
    obs: dict[str, PyTree]
    next_obs: dict[str, PyTree]


class _EnfoldMultiAgentEnv(HasStack, jaxmarl.environments.MultiAgentEnv):  # type: ignore[name-defined]
    def __init__(self, env: Environment, extras: tuple[str, ...], name: str | None) -> None:
        self._extras, self._name = extras, name
        self.enfold_env, self._stack = env, beneath_auto_reset(env, lambda inner: inner)
        self.agents = list(env.agents or ["agent_0"])
        self.num_agents, self.max_steps = len(self.agents), time_limit(env)
        observed, acted = self._by_agent(env.observation_space), self._by_agent(env.action_space)
        self.observation_spaces = {agent: _SPACES.convert(x) for agent, x in observed.items()}
        self.action_spaces = {
            agent: _SPACES.convert(x, is_action=True) for agent, x in acted.items()
        }

    @property
    def name(self) -> str:
        task = getattr(self.enfold_env.unwrapped, "suite_env", self.enfold_env.unwrapped)
        return self._name or self.enfold_env.id or getattr(task, "name", type(task).__name__)

    @property
    def num_allies(self) -> int:
        return self.num_agents

    @functools.cached_property
    def state_size(self) -> int:
        obs = jax.eval_shape(self.reset, jax.random.key(0))[0]
        if "world_state" not in obs:
            raise AttributeError(
                f"{self.name} has no state_size, since it gives no info.global_obs. Add one with "
                "MapInfoWrapper, or use a baseline that joins the agents' observations."
            )
        return sum(x.size for x in jax.tree.leaves(obs["world_state"]))

    def action_space(self, agent: str | None = None) -> Any:
        return self.action_spaces[agent or self.agents[0]]  # Overcooked's baselines name none.

    def reset(self, key: Key) -> tuple[dict[str, PyTree], _State]:
        state, info = first_step(self._stack, key)
        return self._hold(state, info, info)

    def step(
        self, key: Key, state: _State, actions: PyTree, reset_state: _State | None = None
    ) -> tuple[Any, ...]:
        obs, state, rewards, dones, infos = self._step(state, actions, reset=reset_state is None)
        if reset_state is not None:
            start = reset_state.replace(next_obs=state.next_obs)
            obs, state = select(dones["__all__"], (start.obs, start), (obs, state))
        return obs, state, rewards, dones, infos

    def step_env(self, key: Key, state: _State, actions: PyTree) -> tuple[Any, ...]:
        return self._step(state, actions, reset=False)

    def get_obs(self, state: _State) -> dict[str, PyTree]:
        return dict(state.obs)

    def get_avail_actions(self, state: _State) -> dict[str, PyTree]:
        masks = {} if state.action_mask is None else self._by_agent(state.action_mask)

        def everything(space: Any) -> jax.Array:
            return jnp.ones(getattr(space, "n", None) or space.shape, bool)

        return {
            agent: everything(space) if masks.get(agent) is None else plain(masks[agent])
            for agent, space in self.action_spaces.items()
        }

    get_legal_moves = get_avail_actions  # as the baselines for Hanabi call it

    def _by_agent(self, value: Any) -> dict[str, Any]:
        return {agent: value[agent] if self.enfold_env.agents else value for agent in self.agents}

    def _hold(
        self, state: TrainerState, last: Info, first: Info
    ) -> tuple[dict[str, PyTree], _State]:
        def seen(info: Info) -> dict[str, PyTree]:
            world = {} if info.get("global_obs") is None else {"world_state": info.global_obs}
            return {agent: plain(x) for agent, x in self._by_agent(info.obs).items()} | world

        return seen(first), _State(state.arrays, state.action_mask, seen(first), seen(last))

    def _step(self, state: _State, actions: PyTree, reset: bool) -> tuple[Any, ...]:
        def read(agent: str) -> PyTree:  # The baselines give a choice the shape (1,).
            x, is_choice = actions[agent], isinstance(self.action_spaces[agent], _spaces.Discrete)
            return jnp.reshape(x, ()) if is_choice and jnp.shape(x) == (1,) else x

        action = {a: read(a) for a in self.agents} if self.enfold_env.agents else read("agent_0")
        after, last, first = next_step(self._stack, state, action, reset=reset)
        alive = last.get("alive") if self.enfold_env.agents else None
        out = {agent: jnp.bool_(False) if alive is None else ~alive[agent] for agent in self.agents}
        dones = {agent: last.done | out[agent] for agent in self.agents} | {"__all__": last.done}
        terminated = jnp.stack([last.terminated | out[agent] for agent in self.agents])
        infos = {
            "terminated": terminated,
            "truncated": jnp.where(terminated, False, last.truncated),
        }
        extras = extras_of(self.enfold_env, last, first)
        if missing := [name for name in self._extras if name not in extras]:
            raise ValueError(f"{self.name} has no extra {missing}. Choose from {sorted(extras)}.")
        infos |= {name: extras[name] for name in self._extras}
        return *self._hold(after, last, first), self._by_agent(last.reward), dones, infos
