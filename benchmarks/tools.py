"""What the tools and eager steps cost, and a step with a resized picture, in CPU time.

taskset -c 0 python -m benchmarks.tools [retrace eager picture episodes]

It uses public names alone. To time an earlier release, put its `src` on `PYTHONPATH`.
"""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import enfold

KEY = jax.random.key(0)


def seconds(fn: Callable[..., Any], *args: Any, rounds: int = 5) -> float:
    """The best of some calls, after one that compiles."""
    times = []
    for _ in range(1 + rounds):
        began = time.process_time()
        jax.block_until_ready(fn(*args))
        times.append(time.process_time() - began)
    return min(times[1:])


def batch(env: enfold.Environment, size: int) -> enfold.Environment:
    return enfold.VmapWrapper(enfold.AutoResetWrapper(env), size, backend="auto")


def weights_for(env: enfold.Environment, width: int, key: jax.Array) -> list[jax.Array]:
    space: Any = env.action_space
    outputs = int(space.n) if isinstance(space, enfold.Discrete) else space.shape[0]
    shapes = (env.observation_space.shape[0], width), (width, width), (width, outputs)
    pairs = zip(jax.random.split(key, 3), shapes, strict=True)
    return [jax.random.normal(key, shape) / shape[0] ** 0.5 for key, shape in pairs]


def act(env: enfold.Environment, weights: list[jax.Array], key: Any, info: Any) -> jax.Array:
    out = jnp.tanh(jnp.tanh(info.obs @ weights[0]) @ weights[1]) @ weights[2]
    return out.argmax(-1) if isinstance(env.action_space, enfold.Discrete) else jnp.tanh(out)


def retrace() -> None:
    env = enfold.create("craftax::Craftax-Classic-Symbolic-v1")
    policy = functools.partial(act, env, weights_for(env, 64, KEY))
    wait = seconds(enfold.rollout, batch(env, 16), policy, KEY, 2)
    print(f"A repeated rollout of two steps on Craftax Classic: {wait * 1e3:.1f} ms")


def eager() -> None:
    task = enfold.EpisodeStatisticsWrapper(enfold.create("enfold::CartPole-v1"))
    stacks = {
        "one instance": task,
        "a batch with no auto-reset": enfold.VmapWrapper(task, 64),
        "a normalised batch": enfold.ObservationNormalizationWrapper(batch(task, 64)),
    }
    for name, env in stacks.items():
        wait = seconds(env.step, env.init(KEY)[0], env.action_space.sample(KEY), rounds=100)
        print(f"An eager step of {name}: {wait * 1e6:.0f} us")


def picture() -> None:
    import xminigrid
    from xminigrid.experimental.img_obs import RGBImgObservationWrapper

    task, params = xminigrid.make("MiniGrid-DoorKey-8x8")
    grey = enfold.GrayscaleWrapper(enfold.adapt(RGBImgObservationWrapper(task), params))
    env = batch(enfold.FrameStackWrapper(enfold.ResizeWrapper(grey, (84, 84)), 4), 64)

    def step(before: Any, action: jax.Array) -> Any:
        state, info = env.step(before[0], action)
        return (state, info.obs), None

    state, info = jax.jit(env.init)(KEY)
    run = jax.jit(functools.partial(jax.lax.scan, step))
    wait = seconds(run, (state, info.obs), jnp.ones((10, 64), int)) / 640
    print(f"A step with a grey picture, from 224x224 to four of 84x84: {wait * 1e6:.1f} us")


def episodes() -> None:
    def score(env: enfold.Environment, count: int, weights: Any, key: jax.Array) -> Any:
        return enfold.evaluate(env, functools.partial(act, env, weights), key, count)

    hopper = enfold.create("brax::hopper", backend="auto")
    population = jax.vmap(functools.partial(weights_for, hopper, 32))(jax.random.split(KEY, 128))
    run = jax.jit(jax.vmap(functools.partial(score, hopper, 1)))
    wait = seconds(run, population, jax.random.split(jax.random.key(1), 128))
    print(f"128 policies, one episode of hopper each: {wait * 1e3:.1f} ms")

    acrobot = enfold.create("gymnax::Acrobot-v1", backend="auto")
    for width in (64, 256):
        run = jax.jit(functools.partial(score, acrobot, 128))
        wait = seconds(run, weights_for(acrobot, width, KEY), KEY)
        print(f"128 episodes of Acrobot, one network {width} wide: {wait * 1e3:.1f} ms")


if __name__ == "__main__":
    CASES = {case.__name__: case for case in (retrace, eager, picture, episodes)}
    for name in sys.argv[1:] or CASES:
        CASES[name]()
