"""Each suite stepped directly, with no reset and with its own auto-reset, and through Stoa.

A driver is `reset(key) -> state` and `step(key, state, action) -> (state, obs, reward, done)` for
one instance. Each takes the suite's objects from an enfold adapter, so the task is the same.
"""

import copy
from collections.abc import Callable
from typing import Any, TypeAlias

import jax

Driver: TypeAlias = tuple[Callable[..., Any], Callable[..., Any]]


def direct(env: Any, auto_reset: bool) -> Driver | None:
    """The suite's own step. None where it has no exact auto-reset of its own."""
    build = _DRIVERS.get(env.id.partition("::")[0])
    return build and build(env, auto_reset)


def _gymnax_like(
    suite: Any, params: Any, auto_reset: bool, *level: Any, keep_last: bool = False
) -> Driver:
    def step(key: Any, state: Any, action: Any) -> Any:
        if auto_reset:
            obs, state, reward, *flags, info = suite.step(key, state, action, params, *level)
            obs = (obs, info["final_observation"]) if keep_last else obs
        else:
            obs, state, reward, *flags, _ = suite.step_env(key, state, action, params)
        return state, obs, reward, flags[0] | flags[-1]

    return lambda key: suite.reset_env(key, params, *level)[1], step


def _gymnax(env: Any, auto_reset: bool, keep_last: bool = False) -> Driver:
    return _gymnax_like(env.suite_env, env.env_params, auto_reset, keep_last=keep_last)


def _craftax(env: Any, auto_reset: bool) -> Driver:
    from craftax.craftax_env import make_craftax_env_from_name

    suite = make_craftax_env_from_name(env.id.partition("::")[2], auto_reset)
    return _gymnax_like(suite, env.env_params, auto_reset)


def _kinetix(env: Any, auto_reset: bool) -> Driver:
    suite = copy.copy(env.suite_env)
    suite.auto_reset = auto_reset
    return _gymnax_like(suite, env.env_params, auto_reset, env.level)


def _jumanji(env: Any, auto_reset: bool, keep_last: bool = False) -> Driver:
    from jumanji.wrappers import AutoResetWrapper

    suite = AutoResetWrapper(env.suite_env, keep_last) if auto_reset else env.suite_env

    def step(key: Any, state: Any, action: Any) -> Any:
        state, timestep = suite.step(state, action)
        obs = timestep.observation, timestep.extras["next_obs"] if keep_last else ()
        return state, obs, timestep.reward, timestep.last()

    return lambda key: suite.reset(key)[0], step


def _navix(env: Any, auto_reset: bool) -> Driver:
    def step(key: Any, timestep: Any, action: Any) -> Any:
        timestep = (env.suite_env.step if auto_reset else env.suite_env._step)(timestep, action)
        return timestep, timestep.observation, timestep.reward, timestep.is_done()

    return env.suite_env.reset, step


def _xminigrid(env: Any, auto_reset: bool) -> Driver:
    from xminigrid.wrappers import GymAutoResetWrapper

    suite = GymAutoResetWrapper(env.suite_env) if auto_reset else env.suite_env

    def step(key: Any, timestep: Any, action: Any) -> Any:
        timestep = suite.step(env.env_params, timestep, action)
        return timestep, timestep.observation, timestep.reward, timestep.last()

    return lambda key: suite.reset(env.env_params, key), step


def _pgx(env: Any, auto_reset: bool) -> Driver:
    from pgx import experimental

    game = env.suite_env
    move = experimental.auto_reset(game.step, game.init) if auto_reset else game.step

    def step(key: Any, state: Any, action: Any) -> Any:
        state = move(state, jax.tree.leaves(action)[0], key)
        return state, state.observation, state.rewards, state.terminated | state.truncated

    return game.init, step


def _jaxmarl(env: Any, auto_reset: bool) -> Driver:
    suite = env.suite_env

    def step(key: Any, state: Any, action: Any) -> Any:
        move = suite.step if auto_reset else suite.step_env
        obs, state, rewards, dones, _ = move(key, state, action)
        return state, [obs[a] for a in suite.agents], rewards, dones["__all__"]

    return lambda key: suite.reset(key)[1], step


def _physics(env: Any, auto_reset: bool) -> Driver | None:
    def step(key: Any, state: Any, action: Any) -> Any:
        state = env.suite_env.step(state, action)
        return state, state.obs, state.reward, state.done > 0

    # Their own auto-reset replays one cached start.
    return None if auto_reset else (env.suite_env.reset, step)


_DRIVERS = {
    "brax": _physics,
    "craftax": _craftax,
    "gymnax": _gymnax,
    "jaxmarl": _jaxmarl,
    "jumanji": _jumanji,
    "kinetix": _kinetix,
    "mujoco_playground": _physics,
    "navix": _navix,
    "pgx": _pgx,
    "xminigrid": _xminigrid,
}


def with_last_observation(env: Any) -> Driver | None:
    """The suite's own auto-reset, where it can also give an episode's last observation."""
    build = {"gymnax": _gymnax, "jumanji": _jumanji}.get(env.id.partition("::")[0])
    return build and build(env, auto_reset=True, keep_last=True)


def through_stoa(env: Any) -> Driver | None:
    """Stoa's exact auto-reset, for the suites on whose installed version it runs."""
    from stoa.core_wrappers.auto_reset import AutoResetWrapper
    from stoa.core_wrappers.wrapper import AddRNGKey

    match env.id.partition("::")[0]:
        case "jumanji":
            from stoa.env_adapters.jumanji import JumanjiToStoa

            inner = JumanjiToStoa(env.suite_env)
        case "navix":
            from stoa.env_adapters.navix import NavixToStoa

            inner = NavixToStoa(env.suite_env)
        case "xminigrid":
            from stoa.env_adapters.xminigrid import XMiniGridToStoa

            inner = XMiniGridToStoa(env.suite_env, env.env_params)
        case "gymnax":
            from stoa.env_adapters.gymnax import GymnaxToStoa

            inner = GymnaxToStoa(env.suite_env, env.env_params)
        case _:
            return None
    stack = AutoResetWrapper(AddRNGKey(inner), next_obs_in_extras=True)

    def step(key: Any, state: Any, action: Any) -> Any:
        state, timestep = stack.step(state, action)
        return state, timestep.observation, timestep.reward, timestep.last()

    return lambda key: stack.reset(key)[0], step
