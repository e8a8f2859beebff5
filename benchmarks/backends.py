"""Whole runs of rejax's PPO on each backend.

taskset -c 0 python -m benchmarks.backends brax::hopper

The runs differ only in `backend=`, and take turns. Each ends with rejax's own evaluation.
Compilation is timed apart.
"""

import argparse
import time

import jax
import numpy as np
import rejax

import enfold
from enfold.bridges.gymnax import to_gymnax


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("id")
    parser.add_argument("--steps", type=int, default=16_384, help="of each training run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--backends", nargs="+", default=["xla", "native"])
    options = parser.parse_args()
    programs, compiling, training = {}, {}, {}
    for backend in options.backends:
        began = time.perf_counter()
        task = enfold.create(options.id, backend=backend)
        flat = enfold.ContinuousObservationWrapper(enfold.FlattenObservationWrapper(task))
        trainer = rejax.PPO.create(
            env=to_gymnax(flat, legacy=True),
            total_timesteps=options.steps,
            eval_freq=options.steps,
            skip_initial_evaluation=True,
        )
        programs[backend] = jax.jit(trainer.train).lower(jax.random.PRNGKey(0)).compile()
        compiling[backend] = time.perf_counter() - began
    for seed in range(options.rounds):
        for backend, train in programs.items():
            began = time.perf_counter()
            jax.block_until_ready(train(jax.random.PRNGKey(seed)))
            training.setdefault(backend, []).append(time.perf_counter() - began)
    print("| Task | Steps | Backend | Training, s | Compilation, s |\n|---|---|---|---|---|")
    for backend, seconds in training.items():
        times = f"{np.median(seconds):.3g} | {compiling[backend]:.0f}"
        print(f"| `{options.id}` | {options.steps:,} | {backend} | {times} |")


if __name__ == "__main__":
    main()
