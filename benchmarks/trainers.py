"""Whole runs of rejax's PPO, with the usual reset-everything auto-reset and with enfold's.

python -m benchmarks.trainers jumanji::Maze-v0

The usual one is gymnax's own `step`, around the suite's own functions. Both sides have the same
task, network and settings, and take turns. Compilation is timed apart.
"""

import argparse
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import rejax
from gymnax.environments import environment
from gymnax.wrappers.compat import LegacyStepAPIWrapper

import enfold
from benchmarks import suites
from enfold._base.arrays import fix_dtypes
from enfold.bridges.gymnax import to_gymnax


def as_vector(obs: Any) -> jax.Array:
    return jnp.concatenate([x.ravel().astype(float) for x in jax.tree.leaves(obs)])


class Glue(environment.Environment):
    """A suite's environment as gymnax's, as its users write it."""

    def __init__(self, task: Any, bridge: Any) -> None:
        self.suite, self.bridge = task.suite_env, bridge
        self.move = suites.direct(task, auto_reset=False)[1]

    default_params = property(lambda self: self.bridge.default_params)
    action_space = property(lambda self: self.bridge.action_space)
    observation_space = property(lambda self: self.bridge.observation_space)

    def __deepcopy__(self, memo: Any) -> "Glue":
        return self

    def reset_env(self, key: Any, params: Any) -> Any:
        start = self.suite.reset(key)
        state, obs = (
            (start[0], start[1].observation) if isinstance(start, tuple) else (start, start.obs)
        )
        return as_vector(obs), (fix_dtypes(state), jnp.int32(0))

    def step_env(self, key: Any, state: Any, action: Any, params: Any) -> Any:
        action = action.reshape(self.bridge.action_space(params).shape)
        inner, obs, reward, done = self.move(key, state[0], action)
        return as_vector(obs), (inner, state[1] + 1), reward, done, {}

    def is_truncated(self, state: Any, params: Any) -> jax.Array:
        return state[1] >= params.max_steps_in_episode


class Legacy(LegacyStepAPIWrapper):
    def __deepcopy__(self, memo: Any) -> "Legacy":
        return self


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("id")
    parser.add_argument("--steps", type=int, default=131_072, help="of each training run")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    task = enfold.create(options.id)
    flat = enfold.ContinuousObservationWrapper(enfold.FlattenObservationWrapper(task))
    ours = to_gymnax(flat, legacy=True)
    usual = Legacy(task.suite_env if options.id.startswith("gymnax") else Glue(task, ours))
    settings = {
        "total_timesteps": options.steps,
        "eval_freq": options.steps,
        "skip_initial_evaluation": True,
    }
    programs, seconds = {}, {}
    for name, env in {"usual": usual, "enfold": ours}.items():
        began = time.perf_counter()
        trainer = rejax.PPO.create(env=env, **settings)
        programs[name] = jax.jit(trainer.train).lower(jax.random.PRNGKey(0)).compile()
        print(f"{name} compiled in {time.perf_counter() - began:.1f} s")
    for seed in range(options.rounds):
        for name, train in programs.items():
            began = time.perf_counter()
            jax.block_until_ready(train(jax.random.PRNGKey(seed)))
            seconds.setdefault(name, []).append(time.perf_counter() - began)
    theirs, mine = (round(float(np.median(x)), 2) for x in seconds.values())
    print("| Task | Steps | Usual auto-reset, s | enfold, s | Ratio |\n|---|---|---|---|---|")
    print(
        f"| `{options.id}` | {options.steps:,} | {theirs:.2f} | {mine:.2f} | {theirs / mine:.2f} |"
    )


if __name__ == "__main__":
    main()
