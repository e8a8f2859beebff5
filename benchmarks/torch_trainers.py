"""Whole training runs of PyTorch trainers, on enfold and on envpool.

python -m benchmarks.torch_trainers [--rounds 1] [--scale 1]

It needs the extra test-torch, and envpool. Each trainer runs on both in turn, with the same
settings. A time covers the whole run, from making the environment to the last update.
"""

import argparse
import contextlib
import io
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase, RewardSum
from torchrl.modules import MLP, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

import enfold
from enfold.bridges.rsl_rl import to_rsl_rl
from enfold.bridges.torchrl import to_torchrl
from examples import torch_ppo

SIZE = 64


def torchrl_ppo(env: Any, steps: int) -> float:
    """Train on a task with one choice, and give the mean return of the last 100 episodes."""
    torch.manual_seed(0)
    env = env.append_transform(RewardSum())
    env.set_seed(0)
    inputs, choices = env.observation_spec["observation"].shape[-1], int(env.action_spec.n)
    logits = TensorDictModule(MLP(inputs, choices, 2, 64), ["observation"], ["logits"])
    actor = ProbabilisticActor(
        logits, ["logits"], distribution_class=torch.distributions.Categorical, return_log_prob=True
    )
    critic = ValueOperator(MLP(inputs, 1, 2, 64), ["observation"])
    estimate = GAE(gamma=0.99, lmbda=0.9, value_network=critic)
    loss = ClipPPOLoss(actor, critic, normalize_advantage=True)
    optimizer, returns = torch.optim.Adam(loss.parameters(), 2e-3), []
    frames = 32 * SIZE
    collector = Collector(
        env, actor, frames_per_batch=frames, total_frames=steps // frames * frames
    )
    for batch in collector:
        returns += batch["next", "episode_reward"][batch["next", "done"]].tolist()
        with torch.no_grad():
            batch = estimate(batch).reshape(-1)
        for rows in (x for _ in range(4) for x in torch.randperm(frames).chunk(4)):
            losses = loss(batch[rows])
            optimizer.zero_grad()
            sum(losses[f"loss_{name}"] for name in ("objective", "critic", "entropy")).backward()
            optimizer.step()
    collector.shutdown()
    return statistics.mean(returns[-100:])


def rsl_rl_runner(env: Any, **algorithm: Any) -> OnPolicyRunner:
    """PPO with small networks."""
    torch.manual_seed(0)
    model = {"class_name": "MLPModel", "hidden_dims": [64, 64], "obs_normalization": True}
    settings = {
        "num_steps_per_env": 32,
        "obs_groups": {"actor": ["policy"], "critic": ["critic"], "rnd_state": ["policy"]},
        "actor": {**model, "distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": model,
        "algorithm": {"class_name": "PPO", "gamma": 0.95, "use_clipped_value_loss": False},
    }
    settings["algorithm"] |= algorithm
    with contextlib.redirect_stdout(io.StringIO()):
        return OnPolicyRunner(env, settings)


def rsl_rl_ppo(env: Any, steps: int) -> float:
    """Train on Pendulum, and give the mean return over the next 200 steps, one episode's length."""
    runner, total = rsl_rl_runner(env), 0.0
    runner.learn(steps // (32 * env.num_envs))
    policy, obs = runner.get_inference_policy(), env.get_observations()
    with torch.inference_mode():
        for _ in range(200):
            obs, rewards, *_ = env.step(policy(obs))
            total += rewards.mean().item()
    return total


class PoolForTorchRl(EnvBase):
    """envpool's CartPole. TorchRL's own `MultiThreadedEnv` needs the old package gym."""

    def __init__(self) -> None:
        super().__init__(batch_size=[SIZE])
        self.pool = make_pool("CartPole-v1")
        self.observation_spec = Composite(observation=Unbounded((SIZE, 4)), shape=[SIZE])
        self.action_spec, self.reward_spec = Categorical(2, [SIZE]), Unbounded((SIZE, 1))
        flags = {
            name: Categorical(2, (SIZE, 1), dtype=bool) for name in ("terminated", "truncated")
        }
        self.done_spec = Composite(flags, shape=[SIZE])

    def _set_seed(self, seed: int | None) -> None:
        """The pool got its seed when it was made."""

    def _reset(self, tensordict: Any = None, **kwargs: Any) -> TensorDict:
        asked = None if tensordict is None else tensordict.get("_reset", None)
        rows = np.arange(SIZE) if asked is None else np.flatnonzero(asked.numpy())
        obs = np.zeros((SIZE, 4), np.float32)
        obs[rows] = self.pool.reset(rows.astype(np.int32))[0]
        return TensorDict({"observation": torch.from_numpy(obs)}, SIZE)

    def _step(self, tensordict: Any) -> TensorDict:
        obs, reward, terminated, truncated, _ = self.pool.step(tensordict["action"].numpy())
        columns = {"reward": reward, "terminated": terminated, "truncated": truncated}
        arrays = {
            name: x[:, None] for name, x in (columns | {"done": terminated | truncated}).items()
        }
        arrays["observation"] = obs
        return TensorDict({name: torch.from_numpy(x) for name, x in arrays.items()}, SIZE)


class PoolForRslRl:
    """envpool's Pendulum as rsl_rl takes it: an instance that ends is reset in the same step."""

    num_envs, num_actions, device, cfg = SIZE, 1, "cpu", None

    def __init__(self) -> None:
        self.pool = make_pool("Pendulum-v1")
        self.obs = self.pool.reset()[0]

    def get_observations(self) -> TensorDict:
        obs = torch.from_numpy(self.obs)
        return TensorDict({"policy": obs, "critic": obs}, SIZE)

    def step(self, actions: torch.Tensor) -> tuple[Any, ...]:
        self.obs, rewards, terminated, truncated, _ = self.pool.step(actions.numpy())
        if (dones := terminated | truncated).any():
            self.obs[dones] = self.pool.reset(np.flatnonzero(dones).astype(np.int32))[0]
        extras = {"time_outs": torch.from_numpy(truncated)}
        return self.get_observations(), torch.from_numpy(rewards), torch.from_numpy(dones), extras


def make_pool(name: str) -> Any:
    """The rival."""
    import envpool

    return envpool.make_gymnasium(name, num_envs=SIZE, seed=0)


def create(name: str) -> enfold.Environment:
    """A built-in environment."""
    return enfold.create(f"enfold::{name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1, help="of each run's length")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    folder = tempfile.TemporaryDirectory()
    wheel = enfold.export(create("CartPole-v1"), "cartpole", folder.name)
    sys.path.append(str(wheel))
    runs: dict[str, tuple[Callable[..., float], int, Callable[[], Any], Callable[[], Any]]] = {
        "`examples/torch_ppo.py`, CartPole": (
            torch_ppo.train,
            300_000,
            lambda: __import__("cartpole").make_vec(SIZE),
            lambda: make_pool("CartPole-v1"),
        ),
        "TorchRL's PPO, CartPole": (
            torchrl_ppo,
            100_000,
            lambda: to_torchrl(create("CartPole-v1"), SIZE),
            PoolForTorchRl,
        ),
        "rsl_rl's PPO, Pendulum": (
            rsl_rl_ppo,
            200_000,
            lambda: to_rsl_rl(create("Pendulum-v1"), SIZE, seed=0),
            PoolForRslRl,
        ),
    }
    print("| Trainer | Steps | enfold, s | envpool, s | Ratio | Returns |\n" + "|---" * 6 + "|")
    for name, (train, steps, *makers) in runs.items():
        steps, times, scores = round(steps * args.scale), ([], []), [0.0, 0.0]
        train(makers[0](), 32 * SIZE)  # PyTorch imports much on its first update.
        for _ in range(args.rounds):
            for side, make in enumerate(makers):
                start = time.perf_counter()
                scores[side] = train(make(), steps)
                times[side].append(time.perf_counter() - start)
        ours, theirs = (round(statistics.median(x), 2) for x in times)
        returns = ", ".join(f"{x:.0f}" for x in scores)
        print(
            f"| {name} | {steps:,} | {ours} | {theirs} | {theirs / ours:#.2g} | {returns} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
