"""What the third release added, and the wrappers that the earlier cases lack.

`python -m tests.stored.third_cases FOLDER` writes these and those of the earlier files.
"""

import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import enfold as e
from enfold import envs
from enfold.bridges import gymnasium, gymnax, jaxmarl, mava, pettingzoo, stoa
from tests.stored import cases, classes, later_cases
from tests.stored.later_cases import KEY, batch
from tests.toys import Echo


def is_late(state):
    return state.time >= classes.LIMIT


def flip(action):
    return (action + 1) % 4


def leaves(state):
    return jnp.stack([x.sum().astype(float) for x in jax.tree.leaves(state)])


def delayed():
    env = e.ActionNoiseWrapper(e.ActionDelayWrapper(envs.Pendulum(max_steps=6), 1), 0.1)
    env = e.ObserveStateWrapper(e.DiscretizeActionWrapper(env, 3), leaves)
    return e.ExtraNormalizationWrapper(batch(env))


def pictures():
    env = Echo(e.Discrete.from_shape(256, (9, 12, 3), dtype=jnp.uint8))
    return e.FrameStackWrapper(e.ResizeWrapper(e.GrayscaleWrapper(env), (4, 5)), 2)


def unmasked():
    """The third release dropped a mask unasked, and this builds what it built."""
    env = e.MapActionWrapper(envs.CartPole(), flip, e.Discrete(4))
    vars(env)["env"] = envs.Maze(size=5)
    return batch(env)


STACKS = {
    "auto": lambda: batch(e.with_backend(envs.CartPole(max_steps=6), "auto")),
    "xla": lambda: batch(envs.CartPole(max_steps=6)),  # the default of that release
    "delayed": delayed,
    "pictures": pictures,
    "meta": lambda: batch(e.MetaEpisodeWrapper(envs.CartPole(max_steps=3), 2)),
    "tasks": lambda: batch(e.MultiTaskWrapper([envs.CartPole(max_steps=n) for n in (3, 6)])),
    "checked": lambda: e.CheckWrapper(e.AutoResetWrapper(envs.CartPole(max_steps=6))),
    "unmasked": unmasked,
    "own_timeout": lambda: batch(e.adapt(classes.Body(), is_timeout=False)),
    "own_rule": lambda: batch(e.adapt(classes.Team(), is_timeout=is_late)),
}


def numpy_bridges():
    native = e.with_backend(envs.CartPole(max_steps=6), "native")
    made = {
        "one": gymnasium.to_env(e.ObservationNormalizationWrapper(native)),
        "same_step": gymnasium.to_vector_env(native, 2, "SameStep"),
        "jax": gymnasium.to_vector_env(envs.CartPole(max_steps=6), 2, arrays="jax"),
        "aec": pettingzoo.to_aec(e.with_backend(envs.TicTacToe(), "native")),
    }
    for name, bridge in made.items():
        bridge.reset(seed=0)
        step_numpy(name, bridge)
    return made


def step_numpy(name, bridge):
    if name == "one":
        return [bridge.step(1)[:4] for _ in range(cases.STEPS)]
    return jax.tree.map(np.array, later_cases.step_numpy(name, bridge))


def jax_bridges():
    team = envs.Rendezvous(max_steps=6)
    return {
        "gymnax": gymnax.to_gymnax(envs.Pendulum(), legacy=True),
        "lean": gymnax.to_gymnax(envs.Pendulum(), final_observation=False),
        "jaxmarl": jaxmarl.to_jaxmarl(team, name="team", integer_shapes=True),
        "mava": mava.to_mava(team),
        "stoix": stoa.to_stoix(envs.Pendulum())[1],
    }


def step_jax(name, bridge, state):
    if name in ("mava", "stoix"):
        return jax.jit(bridge.step)(state, jnp.ones((3, 2) if name == "mava" else 1))
    action = dict.fromkeys(bridge.agents, jnp.ones(2)) if name == "jaxmarl" else jnp.ones(1)
    return jax.jit(bridge.step)(KEY, state, action)


def write(folder):
    for name, build in STACKS.items():
        cases.write_stack(folder, name, build())
    made = numpy_bridges()
    stored = pickle.dumps(made)
    cases.dump(folder, "more_numpy_bridges", (stored, {x: step_numpy(x, made[x]) for x in made}))
    kept = {}
    for name, bridge in jax_bridges().items():
        state = jax.jit(bridge.reset)(KEY)[name not in ("mava", "stoix")]
        kept[name] = bridge, state, step_jax(name, bridge, state)
    cases.dump(folder, "more_jax_bridges", kept)


if __name__ == "__main__":
    import tests.stored.third_cases  # so that pickles name this module, and not __main__

    tests.stored.third_cases.write(Path(sys.argv[1]))
    later_cases.write(Path(sys.argv[1]))
    cases.write(Path(sys.argv[1]))
