"""An environment on the host inside `lax.scan`, beside its engine's own Python loop.

python -m benchmarks.host envpool::Pong-v5

Both take the same actions, in turns. The engine's steps that only reset are not counted.
"""

import argparse
import time
from typing import Any

import jax
import numpy as np
import psutil

import enfold


def engine(env_id: str, size: int) -> Any:
    suite, _, name = env_id.partition("::")
    if suite == "envpool":
        import envpool

        return envpool.make_gymnasium(name, num_envs=size, seed=0)
    if suite == "ale":
        from ale_py.vector_env import AtariVectorEnv

        return AtariVectorEnv(name, size)
    import gymnasium

    return gymnasium.make_vec(name, size, "sync")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("id")
    parser.add_argument("--envs", type=int, default=64)
    parser.add_argument("--steps", type=int, default=40, help="in a round")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--memory-steps", type=int, default=0, help="then watch memory for so many")
    options = parser.parse_args()
    env, own = enfold.create(options.id, batch_size=options.envs), engine(options.id, options.envs)
    actions = enfold.BatchedSpace(env.action_space, options.steps).sample(jax.random.key(0))

    @jax.jit(donate_argnums=0)
    def run(start: Any) -> Any:
        return jax.lax.scan(
            lambda carry, action: (env.step(carry[0], action), None), start, actions
        )[0]

    carry, ended = jax.block_until_ready(run(jax.jit(env.init)(jax.random.key(0)))), 0
    own.reset()
    ours, theirs = [], []
    for _ in range(options.rounds):
        began = time.perf_counter()
        carry = jax.block_until_ready(run(carry))
        ours.append(options.steps * options.envs / (time.perf_counter() - began))
        began, real = time.perf_counter(), 0
        for action in np.asarray(actions):
            real += options.envs - ended
            _, _, terminated, truncated, _ = own.step(action)
            ended = np.count_nonzero(terminated | truncated)
        theirs.append(real / (time.perf_counter() - began))
    mine, other = (round(float(np.median(x))) for x in (ours, theirs))
    print(
        "| Task | Instances | The engine's loop, steps/s | enfold | Ratio |\n|---|---|---|---|---|"
    )
    print(f"| `{options.id}` | {options.envs} | {other:,} | {mine:,} | {mine / other:.2f} |")
    for quarter in range(5 if options.memory_steps else 0):
        for _ in range(bool(quarter) * options.memory_steps // 4 // options.steps):
            carry = jax.block_until_ready(run(carry))
        print(
            f"{quarter * options.memory_steps // 4:9,} steps: "
            f"{psutil.Process().memory_info().rss / 2**20:.0f} MiB"
        )


if __name__ == "__main__":
    main()
