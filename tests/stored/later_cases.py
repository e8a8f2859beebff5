"""What the second release added to `cases`, and users' own classes in the middle of an episode.

`python -m tests.stored.later_cases FOLDER` writes these and those of `cases`.
"""

import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.wrappers import LogWrapper

import enfold as e
from enfold import envs
from enfold.bridges import brax, gymnasium, gymnax, jaxmarl, jumanji, pettingzoo, stoa
from tests.stored import cases, classes

KEY = jax.random.key(0)


def batch(env, **options):
    return e.VmapWrapper(e.AutoResetWrapper(env), 2, **options)


def perturbed():
    env = e.ObservationNoiseWrapper(e.StickyActionWrapper(envs.CartPole(max_steps=6), 0.5), 0.1)
    return batch(e.ObservationDelayWrapper(env, 1))


def is_over(state):
    return state.pipeline_state.time >= classes.LIMIT


STACKS = {
    "native": lambda: batch(envs.CartPole(max_steps=6), backend="native"),
    "perturbed": perturbed,
    "built_in": lambda: batch(e.create("gymnax::CartPole-v1", max_steps=6)),
    "own_gymnax": lambda: batch(e.adapt(classes.Drift())),
    "own_alone": lambda: e.adapt(classes.Drift()),
    "own_keyless": lambda: batch(e.adapt(classes.Still())),
    "own_subclass": lambda: batch(e.adapt(classes.Windy(), {"max_steps_in_episode": 6})),
    "own_wrapped": lambda: batch(e.adapt(LogWrapper(classes.Windy()), {"max_steps_in_episode": 6})),
    "own_jaxmarl": lambda: batch(e.adapt(classes.Team())),
    "own_jumanji": lambda: batch(e.adapt(classes.Puzzle())),
    "own_brax": lambda: batch(e.adapt(classes.Body(), is_timeout=is_over)),
}


def numpy_bridges():
    made = {
        "aec": pettingzoo.to_aec(envs.TicTacToe()),
        "native": gymnasium.to_vector_env(STACKS["native"]()),
        "own": gymnasium.to_vector_env(e.adapt(classes.Drift()), 2),
    }
    for name, bridge in made.items():
        bridge.reset(seed=0)
        step_numpy(name, bridge)
    return made


def step_numpy(name, bridge):
    if name != "aec":
        return [bridge.step(np.ones(2, int))[:4] for _ in range(cases.STEPS)]
    for _ in range(2):
        bridge.step(int(np.argmax(bridge.observe(bridge.agent_selection)["action_mask"])))
    return bridge.last()[:4]


def jax_bridges():
    """Each bridge to a JAX trainer, with a state of its own."""
    made = {
        "brax": brax.to_brax(envs.Pendulum()),
        "gymnax": gymnax.to_gymnax(envs.Pendulum()),
        "jaxmarl": jaxmarl.to_jaxmarl(envs.Pendulum()),
        "jumanji": jumanji.to_jumanji(envs.Pendulum()),
        "stoa": stoa.to_stoa(envs.Pendulum()),
    }
    started = {name: jax.jit(bridge.reset)(KEY) for name, bridge in made.items()}
    return {
        name: (made[name], x if name == "brax" else x[name in ("gymnax", "jaxmarl")])
        for name, x in started.items()
    }


def step_jax(name, bridge, state):
    action = {"agent_0": jnp.ones(1)} if name == "jaxmarl" else jnp.ones(1)
    return jax.jit(bridge.step)(*[KEY] * (name in ("gymnax", "jaxmarl")), state, action)


def write(folder):
    for name, build in STACKS.items():
        cases.write_stack(folder, name, build())
    made = numpy_bridges()
    stored = pickle.dumps(made)
    cases.dump(folder, "numpy_bridges", (stored, {x: step_numpy(x, made[x]) for x in made}))
    made = {name: (*pair, step_jax(name, *pair)) for name, pair in jax_bridges().items()}
    cases.dump(folder, "jax_bridges", made)


if __name__ == "__main__":
    import tests.stored.later_cases  # so that pickles name this module, and not __main__

    tests.stored.later_cases.write(Path(sys.argv[1]))
    cases.write(Path(sys.argv[1]))
