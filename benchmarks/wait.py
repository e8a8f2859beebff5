"""The wait from `create` to the end of a batch's first step, in a first run and in a second.

python -m benchmarks.wait mujoco_playground::Go1JoystickFlatTerrain

Each figure is the time on the clock, in a process of its own. The yardstick is `jax.make_jaxpr` of
the suite's reset and of its step.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import jax

import enfold
from enfold._base import zeros_like


def first_step(env: enfold.Environment) -> None:
    batch = enfold.VmapWrapper(enfold.AutoResetWrapper(env), 64)
    state = jax.jit(batch.init)(jax.random.key(0))[0]
    jax.block_until_ready(jax.jit(batch.step)(state, zeros_like(batch.action_space.template)))


def plain_trace(env: enfold.Environment) -> None:
    key = jax.random.key(0)
    state = jax.make_jaxpr(env.suite_reset, return_shape=True)(key)[1][0]
    jax.make_jaxpr(env.suite_step)(key, state, zeros_like(env.action_space.template))


WORK = {work.__name__: work for work in (first_step, plain_trace)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ids", nargs="+")
    parser.add_argument("--only", choices=WORK, help="time this here, and print the seconds")
    options = parser.parse_args()
    if options.only:
        env = enfold.create(options.ids[0])
        began = time.perf_counter()
        WORK[options.only](env)
        print(time.perf_counter() - began)
        return
    for id in options.ids:
        with tempfile.TemporaryDirectory() as folder:
            settings = {
                name: x for name, x in os.environ.items() if "COMPILATION_CACHE" not in name
            }
            first, second, plain = (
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
            f"the {plain:.1f} s of make_jaxpr"
        )


if __name__ == "__main__":
    main()
