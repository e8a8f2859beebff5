"""What JaxMARL leaves to each family of tasks: clocks, ends, turns, deaths and masks.

Values for each agent are sequences, in the order of `env.agents`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxmarl import environments as suite
from jaxmarl.environments.overcooked_v2.overcooked import ObservationType
from jaxmarl.environments.smax.heuristic_enemy import create_heuristic_policy
from jaxmarl.environments.smax.heuristic_enemy_smax_env import EnemySMAX

from enfold._base import Key, PyTree
from enfold.adapters._shared.attributes import bind
from enfold.adapters._shared.base import NO_LIMIT


class Rules:
    """JaxMARL's general conventions, which also serve an environment of the user's own."""

    params: ClassVar[tuple[str, ...]] = ()
    turn_based: ClassVar[bool] = False
    overrun: ClassVar[int] = 0  # steps that an episode lasts beyond `env.max_steps`
    observes_limit: ClassVar[bool] = False
    limit_in_task: ClassVar[str | None] = None
    terminates: ClassVar[bool] = True  # whether anything but the clock ends an episode
    bounded: ClassVar[bool] = True  # whether observations keep within their declared bounds

    def __init__(self, env: Any) -> None:
        self.env = env

    def limit(self) -> int | None:
        """The number of steps after which the suite ends an episode."""
        limit = getattr(self.env, "max_steps", None)
        return None if limit is None else limit + self.overrun

    def bound(self, params: Mapping[str, Any], max_steps: Any) -> Self:
        """These rules, on a copy of the environment that has the given parameters and limit."""
        limit = NO_LIMIT if max_steps is None else max_steps - self.overrun
        return type(self)(bind(self.env, {**params, "max_steps": limit}))

    def pack(self, actions: Sequence[PyTree]) -> PyTree:
        """The actions as `step_env` takes them."""
        return dict(zip(self.env.agents, actions, strict=True))

    def unpack(self, obs: Any) -> tuple[Sequence[PyTree], PyTree]:
        """Each agent's observation, and the global one or None."""
        return [obs[agent] for agent in self.env.agents], obs.get("world_state")

    def is_termination(self, before: Any, actions: PyTree, after: Any) -> Any:
        """On a step that the suite calls done, whether it would be so without the clock."""
        return self.terminates

    def world(self, state: Any) -> PyTree:
        """The global observation, where the agents' come without one; or None."""
        return self.env.get_world_state(state) if hasattr(self.env, "get_world_state") else None

    def alive(self, state: Any, dones: Mapping[str, Any]) -> Sequence[Any]:
        """Who is still in. `dones` is empty at the start."""
        return [
            jnp.logical_not(dones[a]) | jnp.asarray(dones["__all__"], bool) if a in dones else True
            for a in self.env.agents
        ]

    def active(self, state: Any, alive: Sequence[Any]) -> Sequence[Any]:
        """Whose action the next step uses."""
        return alive

    def masks(self, state: Any) -> Mapping[str, Any] | None:
        """The legal actions by agent, or None if all always are."""
        try:
            return self.env.get_avail_actions(state)
        except NotImplementedError:
            return None


class _NoDeaths(Rules):
    def alive(self, state: Any, dones: Mapping[str, Any]) -> Sequence[Any]:
        return [True] * len(self.env.agents)


class _Particles(_NoDeaths):
    params = (
        *("dt", "rad", "mass", "accel", "max_speed", "damping", "u_noise", "c_noise"),
        *("contact_force", "contact_margin", "local_ratio", "view_radius"),
    )
    overrun = 1

    def is_termination(self, before: Any, actions: PyTree, after: Any) -> Any:
        return after.step - self.overrun < self.env.max_steps


class _Facmac(_Particles):
    def world(self, state: Any) -> PyTree:
        return None  # Its `get_world_state` gives a view for each agent.

    def active(self, state: Any, alive: Sequence[Any]) -> Sequence[Any]:
        return [agent in self.env.adversaries for agent in self.env.agents]  # Prey are scripted.


class _Smax(Rules):
    params = (
        *("unit_type_velocities", "unit_type_attacks", "unit_type_attack_ranges"),
        *("unit_type_sight_ranges", "unit_type_radiuses", "unit_type_health"),
        *("unit_type_weapon_cooldowns", "time_per_step", "won_battle_bonus"),
    )
    overrun = 1
    bounded = False  # Units can be pushed off the map, where their position exceeds 1.

    def bound(self, params: Mapping[str, Any], max_steps: Any) -> Self:
        rules = super().bound(params, max_steps)
        if isinstance(env := rules.env, suite.HeuristicEnemySMAX):  # Its script reads the ranges.
            env.heuristic_policy = create_heuristic_policy(
                env._env, 1, shoot=env.enemy_shoots, attack_mode=env.attack_mode
            )
        return rules

    def _units_alive(self, state: Any) -> Any:
        return (state.state if isinstance(self.env, EnemySMAX) else state).unit_alive

    def is_termination(self, before: Any, actions: PyTree, after: Any) -> Any:
        allies, enemies = jnp.split(self._units_alive(after), [self.env.num_allies])
        return ~(allies.any() & enemies.any())

    def alive(self, state: Any, dones: Mapping[str, Any]) -> Sequence[Any]:
        return list(self._units_alive(state)[: len(self.env.agents)])

    def masks(self, state: Any) -> Mapping[str, Any] | None:
        return super().masks(state) if self.env.action_type == "discrete" else None


class _Hanabi(_NoDeaths):
    turn_based = True

    def active(self, state: Any, alive: Sequence[Any]) -> Sequence[Any]:
        mover = state.seat_order[jnp.argmax(state.cur_player_idx)]
        return [mover == i for i in range(len(alive))]

    def masks(self, state: Any) -> Mapping[str, Any] | None:
        return self.env.get_legal_moves(state)


class _SwitchRiddle(_NoDeaths):
    params = ("reward_all_die", "reward_all_live")
    turn_based = True

    def is_termination(self, before: Any, actions: PyTree, after: Any) -> Any:
        chosen = jnp.stack([actions[agent] for agent in self.env.agents])[before.agent_in_room]
        return chosen == self.env.game_actions["TELL"]

    def active(self, state: Any, alive: Sequence[Any]) -> Sequence[Any]:
        return [state.agent_in_room == i for i in range(len(alive))]


class _Overcooked(_NoDeaths):
    observes_limit = True
    terminates = False


class _OvercookedV2(_NoDeaths):
    terminates = False

    @property
    def bounded(self) -> bool:  # type: ignore[override]
        return bool(self.env.observation_type == ObservationType.DEFAULT)  # Features are signed.


class _JaxNav(Rules):
    params = (
        *("dt", "max_v_acc", "max_w_acc", "goal_radius", "goal_rew", "weight_g", "lim_w"),
        *("weight_w", "dt_rew", "coll_rew", "lidar_thresh", "lidar_rew"),
    )

    def masks(self, state: Any) -> None:
        """Every action is legal. The suite's mask has two entries, whatever the actions are."""

    def _finished(self, state: Any) -> Any:
        return jnp.stack([state.goal_reached, state.move_term, state.term]).any(axis=0)

    def is_termination(self, before: Any, actions: PyTree, after: Any) -> Any:
        return self._finished(after).all()

    def alive(self, state: Any, dones: Mapping[str, Any]) -> Sequence[Any]:
        if self.env.evaporating:
            return list(~self._finished(state))
        return [True] * len(self.env.agents)  # One that has finished still shares the reward.

    def active(self, state: Any, alive: Sequence[Any]) -> Sequence[Any]:
        return list(jnp.asarray(alive) & jnp.logical_not(state.move_term))


class _Rounds(_NoDeaths):
    """Episodes of several rounds, whose number and length are fixed at construction."""

    limit_in_task = "is a number of rounds"
    terminates = False

    def limit(self) -> int:
        return int(self.env.num_inner_steps * self.env.num_outer_steps)

    def bound(self, params: Mapping[str, Any], max_steps: Any) -> Self:
        """The last round of an episode is not followed by a new board."""
        rules = super().bound(params, max_steps)
        env, step_env = rules.env, rules.env.step_env

        def step(key: Key, state: Any, actions: PyTree) -> Any:
            length = env.num_inner_steps
            is_last = (state.step + 1 == length) & ((state.outer_t + 1) * length >= max_steps)
            # The suite sets a new board when its count is equal to the length, so this skips that.
            obs, state, rewards, dones, extras = step_env(
                key, state.replace(step=state.step + is_last), actions
            )
            state = state.replace(step=state.step - is_last, done=state.done | is_last)
            rewards = jax.tree.map(lambda x: jnp.where(is_last, 0, x), rewards)  # as in the suite
            if "inner_episode_done" in extras:
                extras = {**extras, "inner_episode_done": extras["inner_episode_done"] | is_last}
            return obs, state, rewards, {name: x | is_last for name, x in dones.items()}, extras

        env.step_env = step
        return rules


class _Storm(_Rounds):
    """Its agents are numbers, which index tuples and arrays."""

    bounded = False

    def pack(self, actions: Sequence[PyTree]) -> PyTree:
        return tuple(actions)

    def unpack(self, obs: Any) -> tuple[Sequence[PyTree], PyTree]:
        if not isinstance(obs, dict):
            return list(obs), None
        grids, table = obs["observations"], obs["inventory"]
        views = [{"observation": grids[i], "inventory": table[:, i]} for i in self.env.agents]
        return views, table


class _Brax(_NoDeaths):
    params = ("sys",)

    def limit(self) -> int | None:
        length = self.env.episode_length
        return None if length is None else -(-length // self.env.action_repeat)

    def bound(self, params: Mapping[str, Any], max_steps: Any) -> Self:
        length = NO_LIMIT if max_steps is None else max_steps * self.env.action_repeat
        env = bind(self.env, {**params, "episode_length": length})
        if env.auto_reset:
            env.env = env.env.env
        return type(self)(env)

    def is_termination(self, before: Any, actions: PyTree, after: Any) -> Any:
        return after.info.get("truncation", 0) == 0


_FAMILIES: tuple[tuple[Any, type[Rules]], ...] = (
    (suite.SimpleFacmacMPE, _Facmac),
    (suite.SimpleMPE, _Particles),
    ((suite.SMAX, EnemySMAX), _Smax),
    (suite.Hanabi, _Hanabi),
    (suite.SwitchRiddle, _SwitchRiddle),
    (suite.Overcooked, _Overcooked),
    (suite.OvercookedV2, _OvercookedV2),
    (suite.JaxNav, _JaxNav),
    (suite.CoinGame, _Rounds),
    ((suite.InTheGrid, suite.InTheGrid_2p, suite.InTheMatrix), _Storm),
    (suite.Ant.__base__ if suite.MABRAX_AVAILABLE else (), _Brax),
)


def rules_for(env: Any) -> Rules:
    """The rules of the family that `env` belongs to."""
    return next((rules for family, rules in _FAMILIES if isinstance(env, family)), Rules)(env)
