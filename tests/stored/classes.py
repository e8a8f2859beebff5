"""Users' own classes. Stored pickles name them, so their names and behaviour must not change."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jumanji
from brax import envs as brax_envs
from gymnax.environments import spaces
from gymnax.environments.classic_control import CartPole
from jaxmarl.environments import MultiAgentEnv
from jaxmarl.environments import spaces as marl_spaces
from jumanji import specs, types

LIMIT = 6


class Timed(NamedTuple):
    time: int
    x: float


class Counted(NamedTuple):
    step_count: int
    x: float


class Params(NamedTuple):
    max_steps_in_episode: int = LIMIT


class Drift:
    default_params = Params()

    def reset_env(self, key, params):
        return jnp.zeros(()), Timed(0, 0.0)

    def step_env(self, key, state, action, params):
        state = Timed(state.time + 1, state.x + jax.random.normal(key))
        return state.x, state, 1.0, jnp.bool(False), {}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(-99, 99, ())


class Still(Drift):
    """Its step takes no key, so that its state holds none."""

    def step_env(self, key, state, action, params):
        state = Timed(state.time + 1, state.x + action)
        return state.x, state, 1.0, jnp.bool(False), {}


class Windy(CartPole):
    def step_env(self, key, state, action, params):
        state = state.replace(x=state.x + 0.01 * jax.random.normal(key))
        return super().step_env(key, state, action, params)


class Team(MultiAgentEnv):
    def __init__(self):
        super().__init__(1)
        self.max_steps = LIMIT
        self.observation_spaces = {"agent_0": marl_spaces.Box(-99, 99, ())}
        self.action_spaces = {"agent_0": marl_spaces.Discrete(2)}

    def reset(self, key):
        return {"agent_0": jnp.zeros(())}, Timed(0, 0.0)

    def step_env(self, key, state, actions):
        state = Timed(state.time + 1, state.x + jax.random.normal(key))
        dones = dict.fromkeys(["agent_0", "__all__"], state.time >= self.max_steps)
        return {"agent_0": state.x}, state, {"agent_0": 1.0}, dones, {}


@dataclasses.dataclass
class Puzzle(jumanji.Environment):
    time_limit: int = LIMIT

    observation_spec = property(lambda self: specs.BoundedArray((), float, 0, 99))
    action_spec = property(lambda self: specs.DiscreteArray(2))

    def reset(self, key):
        return Counted(0, 0.0), types.restart(jnp.zeros(()))

    def step(self, state, action):
        state = Counted(state.step_count + 1, state.x + action)
        done = state.step_count >= self.time_limit
        return state, jax.lax.cond(done, types.termination, types.transition, 1.0, state.x)


class Body(brax_envs.Env):
    observation_size, action_size, backend = 1, 1, "none"

    def reset(self, key):
        return brax_envs.State(Timed(0, 0.0), *jnp.zeros(3))

    def step(self, state, action):
        inner = Timed(state.pipeline_state.time + 1, state.pipeline_state.x + action[0])
        return brax_envs.State(inner, inner.x, jnp.ones(()), 1.0 * (inner.time >= LIMIT))
