"""Each suite as its own users step it, built with no help from enfold.

`original(id, kwargs)` gives `reset(key) -> (state, obs)` and
`step(key, state, action) -> (state, obs, reward, done)`.
"""

import functools
import importlib

import jax
import jax.numpy as jnp


def gymnax(suite, name, kwargs):
    env, params = suite.make(name, **kwargs)

    def step(key, state, action):
        obs, state, reward, terminated, _ = env.step_env(key, state, action, params)
        return state, obs, reward, terminated | env.is_truncated(state, params)

    return lambda key: env.reset_env(key, params)[::-1], step


def craftax(suite, name, kwargs):
    env = importlib.import_module("craftax.craftax_env").make_craftax_env_from_name(name, False)
    return _of_five_values(env.reset, env.step)


def jumanji(suite, name, kwargs):
    env = suite.make(name, **kwargs)

    def step(key, state, action):
        action = jnp.stack(list(action.values())) if isinstance(action, dict) else action
        state, timestep = env.step(state, action)
        return state, timestep.observation, timestep.reward, timestep.last()

    def reset(key):
        state, timestep = env.reset(key)
        return state, timestep.observation

    return reset, step


def _of_timesteps(start, move, is_done):
    def step(key, timestep, action):
        timestep = move(timestep, action)
        return timestep, timestep.observation, timestep.reward, is_done(timestep)

    return lambda key: (timestep := start(key), timestep.observation), step


def navix(suite, name, kwargs):
    env = suite.make(name, **kwargs)
    return _of_timesteps(env.reset, env._step, lambda timestep: timestep.is_done())


def xminigrid(suite, name, kwargs):
    wrapper = kwargs.get("wrapper", lambda env: env)
    env, params = suite.make(name, **{k: x for k, x in kwargs.items() if k != "wrapper"})
    start, move = (functools.partial(getattr(wrapper(env), n), params) for n in ("reset", "step"))
    return _of_timesteps(start, move, lambda timestep: timestep.last())


def pgx(suite, name, kwargs):
    game = suite.make(name)

    def step(key, state, action):
        if isinstance(action, dict):
            action = jnp.stack(list(action.values()))[state.current_player]
        state = game.step(state, action, key)
        return state, state.observation, state.rewards, state.terminated | state.truncated

    return lambda key: (state := game.init(key), state.observation), step


def jaxmarl(suite, name, kwargs):
    env = suite.make(name, **kwargs)
    numbered = not isinstance(env.agents[0], str)
    if hasattr(env, "auto_reset"):
        env = suite.make(name, **kwargs, auto_reset=False)

    def views(obs):
        if numbered and isinstance(obs, dict):
            grids, table = obs["observations"], obs["inventory"]
            return [{"observation": grids[i], "inventory": table[:, i]} for i in env.agents]
        return list(obs) if numbered else {agent: obs[agent] for agent in env.agents}

    def step(key, state, action):
        action = tuple(action.values()) if numbered else action
        obs, state, rewards, dones, _ = env.step_env(key, state, action)
        return state, views(obs), {a: rewards[a] for a in env.agents}, dones["__all__"]

    def reset(key):
        obs, state = env.reset(key)
        return state, views(obs)

    return reset, step


def _of_physics(env, repeat=1):
    def step(key, state, action):
        def once(state, _):
            state = env.step(state, action)
            return state, state.reward

        state, rewards = jax.lax.scan(once, state, length=repeat) if repeat > 1 else once(state, 0)
        return state, state.obs, jnp.sum(rewards), state.done > 0

    return lambda key: (state := env.reset(key), state.obs), step


def brax(suite, name, kwargs):
    return _of_physics(importlib.import_module("brax.envs").get_environment(name, **kwargs))


def mujoco_playground(suite, name, kwargs):
    has_choice = "impl" in suite.registry.get_default_config(name)
    env = suite.registry.load(name, config_overrides={"impl": "jax"} if has_choice else None)
    return _of_physics(env, env._config.action_repeat)


@functools.cache
def _kinetix_programs(sizes, options):
    """Levels of one size share a compilation."""
    suite, options = importlib.import_module("kinetix.environment"), dict(options)
    env = suite.make_kinetix_env(
        action_type=suite.ActionType[options.get("action_type", "continuous").upper()],
        observation_type=suite.ObservationType[
            options.get("observation_type", "symbolic_flat").upper()
        ],
        reset_fn=None,
        env_params=suite.EnvParams(),
        static_env_params=sizes,
        auto_reset=False,
    )
    return jax.jit(env.reset_env), jax.jit(env.step_env)


def kinetix(suite, name, kwargs):
    saving = importlib.import_module("kinetix.util.saving")
    if name == "random":
        env = importlib.import_module("kinetix.environment")
        sizes, params = env.static_env_params_from_size("m"), env.EnvParams()
        ued = importlib.import_module("kinetix.environment.ued.ued")
        draw = jax.jit(ued.make_reset_fn_sample_kinetix_level(params, sizes))
    else:
        level, sizes, params = saving.load_from_json_file(f"{saving.BASE_DIR}/{name}.json")
    reset, move = _kinetix_programs(sizes, tuple(kwargs.items()))

    def step(key, state, action):
        obs, state, reward, done, _ = move(key, state, action, params)
        return state, obs, reward, done

    def start(key):  # Kinetix's reset gives its generator the second half of the key.
        return reset(key, params, draw(jax.random.split(key)[1]) if name == "random" else level)

    return lambda key: start(key)[::-1], step


def octax(suite, name, kwargs):
    env = importlib.import_module("octax.environments").create_environment(name, **kwargs)[0]

    def step(key, state, action):
        state, obs, reward, terminated, truncated, _ = env.step(state, action)
        return state, obs, reward, terminated | truncated

    return lambda key: env.reset(key)[:2], step


def _of_five_values(start, move):
    def step(key, state, action):
        obs, state, reward, done, _ = move(key, state, action)
        return state, obs, reward, done

    return lambda key: start(key)[::-1], step


def jaxued(suite, name, kwargs):
    maze = importlib.import_module("jaxued.environments.maze")
    env, draw = maze.Maze(**kwargs), maze.make_level_generator(13, 13, 25)
    fixed = name != "random" and maze.Level.from_str(maze.level.prefabs[name]).pad_to_shape(13, 13)
    return _of_five_values(lambda key: env.reset_to_level(key, fixed or draw(key)), env.step)


def popgym_arcade(suite, name, kwargs):
    env, params = suite.make(name, **kwargs)
    return _of_five_values(
        lambda key: env.reset_env(key, params), lambda *args: env.step_env(*args, params)
    )


def gymnasium(suite, name, kwargs):
    env = suite.make(name, disable_env_checker=True).unwrapped.func_env

    def step(key, state, action):
        after = env.transition(state, action, key)
        reward = env.reward(state, action, after, key)
        return after, env.observation(after, key), reward, env.terminal(after, key).reshape(())

    return lambda key: (state := env.initial(key), env.observation(state, key)), step


def original(env_id, kwargs):
    suite, _, name = env_id.partition("::")
    functions = globals()[suite](importlib.import_module(suite), name, kwargs)
    return functions if suite == "kinetix" else tuple(map(jax.jit, functions))
