"""The wait from `create` to the end of a batch's first step, in a first run and in a second.

python -m benchmarks.wait mujoco_playground::Go1JoystickFlatTerrain

Each figure is the time on the clock, in a process of its own. The yardstick is `jax.make_jaxpr` of
the suite's reset and of its step. The last figure is for a rollout that has run before.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import jax
import jax.numpy as jnp

import enfold


def first_step(env: enfold.Environment) -> None:
    batch = enfold.VmapWrapper(enfold.AutoResetWrapper(env), 64)
    state = jax.jit(batch.init)(jax.random.key(0))[0]
    jax.block_until_ready(jax.jit(batch.step)(state, batch.action_space.template))


def plain_trace(env: enfold.Environment) -> None:
    key = jax.random.key(0)
    state = jax.make_jaxpr(env.suite_reset, return_shape=True)(key)[1][0]
    jax.make_jaxpr(env.suite_step)(key, state, env.action_space.template)


def short_rollout(env: enfold.Environment) -> None:
    """With a small network, whose weights are new each time."""
    batch = enfold.VmapWrapper(enfold.AutoResetWrapper(env), 16)
    (inputs,), (_, *shape) = env.observation_space.shape, batch.action_space.shape
    key = jax.random.key(time.perf_counter_ns() % 1000)
    hidden, last = jax.random.normal(key, (inputs, 32)), jax.random.normal(key, (32, *shape))

    def policy(key: jax.Array, info: enfold.Info) -> jax.Array:
        return abs(jnp.tanh(jnp.tanh(info.obs @ hidden) @ last)).astype(env.action_space.dtype)

    jax.block_until_ready(enfold.rollout(batch, policy, key, 1))


WORK = {work.__name__: work for work in (first_step, plain_trace, short_rollout)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ids", nargs="+")
    parser.add_argument("--only", choices=WORK, help="time this here, and print the seconds")
    options = parser.parse_args()
    if options.only:
        env = enfold.create(options.ids[0])
        for _ in range(3 if options.only == "short_rollout" else 1):
            began = time.perf_counter()
            WORK[options.only](env)
        print(time.perf_counter() - began)
        return
    for id in options.ids:
        with tempfile.TemporaryDirectory() as folder:
            settings = {
                name: x for name, x in os.environ.items() if "COMPILATION_CACHE" not in name
            }
            first, second, plain, again = (
                float(
                    subprocess.check_output(
                        [sys.executable, "-m", "benchmarks.wait", id, "--only", work],
                        env=settings | {"XDG_CACHE_HOME": folder},
                    ).split()[-1]
                )
                for work in ("first_step", *WORK)
            )
        print(
            f"{id}: first run {first:.1f} s; second run {second:.1f} s, {second / plain:.2f} times "
            f"the {plain:.1f} s of make_jaxpr; a repeated rollout {again:.3f} s"
        )


if __name__ == "__main__":
    main()
