"""The speed of the example's PPO on navix DoorKey: on enfold, and on jax-envelope.

Both sides share the network, the learner, the settings, the time limit and the wrappers. Rewards
are left unscaled, because jax-envelope has no wrapper for that. Rounds take turns.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import envelope
import jax
import jax.numpy as jnp

import enfold

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
from ppo import PPO, Config, Run, Step, flatten

ENV_ID = "navix::Navix-DoorKey-8x8-v0"


class OnEnfold(PPO):
    @property
    def env(self):
        return super().env.env  # without the outermost wrapper, which scales rewards

    @jax.jit(static_argnums=0)
    def update(self, run):
        """One pass of `advance`, which also counts the episodes that ended."""
        key, collect_key, learn_key = jax.random.split(run.key, 3)
        state, info, steps = self.collect(run, collect_key)
        return Run(*self.learn(run, steps, learn_key), state, info, key), steps.done.sum()


class OnEnvelope(OnEnfold):
    @property
    def env(self):
        env = envelope.create(ENV_ID, max_episode_steps=int(self.task.max_steps))
        env = envelope.ContinuousObservationWrapper(envelope.FlattenObservationWrapper(env))
        env = envelope.AutoResetWrapper(envelope.EpisodeStatisticsWrapper(env))
        env = envelope.VmapWrapper(env, batch_size=self.config.num_envs)
        return envelope.ObservationNormalizationWrapper(env)

    def collect(self, run, key):
        env = self.env

        def step(before, time):
            state, info = before
            actions, _ = self.network.apply(run.params, info.obs)
            action = actions.sample(jax.random.fold_in(key, time))
            state, result = env.step(state, action[:, 0])
            done = result.terminated | result.truncated
            next_obs = jnp.where(done[:, None], result.final.obs, result.obs)
            discount = jnp.where(result.terminated, 0.0, self.config.gamma)
            kept = Step(info.obs, None, action, result.reward, next_obs, discount, done)
            return (state, result), kept

        after, steps = jax.lax.scan(step, (run.state, run.info), jnp.arange(self.config.horizon))
        return *after, steps


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=24, help="timed updates for each side")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    config, task = Config(), flatten(enfold.create(ENV_ID))
    batch = config.num_envs * config.horizon
    sides = {"enfold": OnEnfold(task, config), "jax-envelope": OnEnvelope(task, config)}

    runs, compiling = {}, {}
    for name, ppo in sides.items():
        start = time.perf_counter()
        run = jax.jit(ppo.init)(0)
        # Python scalars in a first state are weakly typed, which would cost a second compilation.
        run = jax.tree.map(lambda x: jnp.array(x, x.dtype) if x.aval.weak_type else x, run)
        runs[name] = jax.block_until_ready(ppo.update(run))[0]
        compiling[name] = time.perf_counter() - start
        runs[name] = jax.block_until_ready(ppo.update(runs[name]))[0]

    seconds, episodes = {name: [] for name in sides}, dict.fromkeys(sides, 0)
    for _ in range(rounds):
        for name, ppo in sides.items():
            start = time.perf_counter()
            runs[name], ended = jax.block_until_ready(ppo.update(runs[name]))
            seconds[name].append(time.perf_counter() - start)
            episodes[name] += int(ended)

    print(f"PPO on {ENV_ID}, {config.num_envs} instances, {rounds * batch:,} steps a side")
    for name in sides:
        print(
            f"{name:13}{rounds * batch / sum(seconds[name]):9,.0f} steps/s  "
            f"{episodes[name]:5} episodes  {compiling[name]:5.1f} s to the first update"
        )
    ours, theirs = seconds.values()
    ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
    print(
        f"ratio {sum(theirs) / sum(ours):.2f} (by round: median {statistics.median(ratios):.2f}, "
        f"from {min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    main()
