"""What users may have stored, built with public names alone so that any release can run it.

`python -m tests.stored.cases FOLDER` writes the data. Run it on a release's own source, with the
suites installed, and never over an earlier release's folder.
"""

import lzma
import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import enfold as e
from enfold import envs
from tests.toys import Walk

STEPS = 4


class Lifetime(e.Wrapper):
    def init_state(self, key, info):
        return 0

    def on_step(self, steps, action, info):
        return steps + 1, info.update(reward=info.reward + steps)


def halve(x):
    return x / 2


def heavier(key, env):
    return env.replace(mass=jax.random.uniform(key, minval=1, maxval=2))


def same(x):
    return x


def observing():
    env = e.MapObservationWrapper(envs.CartPole(), halve, e.Continuous.from_shape(-1, 1, (4,)))
    env = e.ObserveHistoryWrapper(e.FrameStackWrapper(e.ClipObservationWrapper(env), 2))
    return e.ContinuousObservationWrapper(e.FlattenObservationWrapper(env))


def acting():
    env = e.MapActionWrapper(envs.Pendulum(), halve, e.Continuous.from_shape(-4, 4, (1,)))
    env = e.RescaleActionWrapper(e.ScaleActionWrapper(e.ClipActionWrapper(env), 2.0), -1, 1)
    env = e.MapInfoWrapper(e.MapRewardWrapper(e.FlattenActionWrapper(env), halve), same)
    return e.MetadataWrapper(e.ActionRepeatWrapper(env, 2), dict)


def training():
    env = e.StateInjectionWrapper(e.TruncationWrapper(envs.Pendulum(), 3))
    env = e.EpisodeStatisticsWrapper(e.RandomizeWrapper(env, heavier))
    env = Lifetime(e.VmapWrapper(e.AutoResetWrapper(env, chunk_size=2), 3))
    return e.RewardNormalizationWrapper(e.ObservationNormalizationWrapper(env))


def frozen():
    env = e.ObservationNormalizationWrapper(envs.Pendulum())
    return e.freeze(env, e.rollout(env, None, jax.random.key(1), 5).state)


def team():
    env = e.EpisodeStatisticsWrapper(e.AutoResetWrapper(envs.Rendezvous(max_steps=3)))
    return e.ObservationNormalizationWrapper(e.StackAgentsWrapper(env))


CORE = {
    "observing": observing,
    "acting": acting,
    "training": training,
    "frozen": frozen,
    "team": team,
    "game": lambda: e.CurrentPlayerWrapper(envs.TicTacToe()),
    "pool": lambda: e.PooledInitVmapWrapper(envs.Maze(size=5, max_steps=3), 3, 2),
    "own": lambda: e.AutoResetWrapper(e.VmapEnvsWrapper(Walk(jnp.array([1.0, 2.0])), 2)),
}

# Kinetix and Playground are left out, since their pickles hold their own code and assets.
SUITES = {
    "brax": "brax::fast",
    "craftax": "craftax::Craftax-Classic-Symbolic-v1",
    "gymnax": "gymnax::CartPole-v1",
    "jaxmarl": "jaxmarl::MPE_simple_spread_v3",
    "jumanji": "jumanji::Snake-v1",
    "navix": "navix::Navix-Empty-5x5-v0",
    "pgx": "pgx::tic_tac_toe",
    "xminigrid": "xminigrid::MiniGrid-Empty-5x5",
}


def go_on(env, start):
    return e.rollout(env, None, jax.random.key(2), STEPS, start=start)


def bridges():
    from enfold.bridges import gymnasium, pettingzoo

    made = {
        "env": gymnasium.RescaleAction(gymnasium.to_env(envs.Pendulum()), 0, 1),
        "vector": gymnasium.to_vector_env(envs.CartPole(max_steps=3), 4),
        "parallel": pettingzoo.to_parallel(envs.Rendezvous()),
    }
    for name, bridge in made.items():
        bridge.reset(seed=0)
        step_bridge(name, bridge)
    return made


def step_bridge(name, bridge):
    action = {
        "env": np.ones(1, np.float32),
        "vector": np.ones(4, int),
        "parallel": {f"agent_{i}": np.ones(2, np.float32) for i in range(3)},
    }[name]
    return [bridge.step(action)[:4] for _ in range(STEPS)]


def dump(folder, name, value):
    (folder / f"{name}.pickle.xz").write_bytes(lzma.compress(pickle.dumps(value)))


def write_stack(folder, name, env):
    run = e.rollout(env, None, jax.random.key(0), STEPS)
    dump(folder, name, (env, run, go_on(env, run).steps))
    e.save(folder / f"{name}.safetensors", (run.state, run.info))


def write(folder):
    key = jax.random.key(0)
    for name, build in CORE.items():
        write_stack(folder, name, build())
    errors = e.ContractError("a"), e.CheckpointError("b"), e.MissingSuiteError("c")
    space = e.BatchedSpace(team().env.env.action_space, 2)
    dump(folder, "others", (e.evaluate(envs.CartPole(), None, key, 2), space, errors))
    made = bridges()
    stored = pickle.dumps(made)
    dump(
        folder,
        "bridges",
        (stored, {name: step_bridge(name, bridge) for name, bridge in made.items()}),
    )
    for name, env_id in SUITES.items():
        env = e.create(env_id)
        dump(folder, name, (env, *jax.jit(env.init)(key)))


if __name__ == "__main__":
    import tests.stored.cases  # so that pickles name this module, and not __main__

    tests.stored.cases.write(Path(sys.argv[1]))
