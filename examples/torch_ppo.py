"""PPO in PyTorch on an exported package. It needs neither JAX nor enfold.

    enfold export enfold::CartPole-v1 --name cartpole --out dist
    pip install torch dist/cartpole-*.whl
    python torch_ppo.py cartpole

`train` takes any Gymnasium vector environment in next-step mode, with an array as its observation
and one choice as its action. It follows `info["action_mask"]`, if there is one.
"""

import argparse
import importlib
import time
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import nn

HORIZON, EPOCHS, MINIBATCHES = 32, 4, 4
DISCOUNT, TRACE_DECAY, CLIP, ENTROPY_WEIGHT = 0.99, 0.9, 0.2, 0.01


class Agent(nn.Module):
    """A policy and a value function."""

    def __init__(self, inputs: int, choices: int, width: int = 64) -> None:
        super().__init__()
        self.actor, self.critic = (
            nn.Sequential(
                *(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()),
                nn.Linear(width, outputs),
            )
            for outputs in (choices, 1)
        )

    def log_odds(self, obs: torch.Tensor, legal: torch.Tensor) -> torch.Tensor:
        """The logarithm of each choice's probability."""
        return self.actor(obs).masked_fill(~legal, -1e9).log_softmax(-1)


class Collector:
    """Plays on from where it stopped, and keeps the returns of the latest episodes."""

    def __init__(self, envs: Any, obs: np.ndarray, info: dict[str, Any]) -> None:
        self.envs, self.choices = envs, int(envs.single_action_space.n)
        self.seen = self.read(obs, info)
        self.ended, self.earned = np.zeros(len(obs), bool), np.zeros(len(obs))
        self.returns: deque[float] = deque(maxlen=100)

    def read(self, obs: np.ndarray, info: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
        """The observations as vectors, and the legal choices."""
        legal = info.get("action_mask", np.ones((len(obs), self.choices), bool))
        return torch.from_numpy(obs).float().reshape(len(obs), -1), torch.from_numpy(legal != 0)

    @torch.no_grad()
    def collect(self, agent: Agent) -> list[torch.Tensor]:
        """Observations, masks, actions, their log odds, advantages and value targets."""
        steps, outcomes = [], []
        for _ in range(HORIZON):
            log_odds = agent.log_odds(*self.seen)
            action = torch.multinomial(log_odds.exp(), 1)
            steps.append((*self.seen, action, log_odds.gather(1, action)))
            obs, reward, terminated, truncated, info = self.envs.step(action.numpy()[:, 0])
            # The step after an episode's end only starts the next one, so it is not learned from.
            outcomes.append((reward, terminated, terminated | truncated, ~self.ended))
            self.seen, self.ended = self.read(obs, info), terminated | truncated
            self.earned += reward
            self.returns.extend(self.earned[self.ended])
            self.earned[self.ended] = 0
        batch = [torch.stack(column) for column in zip(*steps, strict=True)]
        rewards, terminal, last, is_real = (
            torch.from_numpy(np.stack(column)) for column in zip(*outcomes, strict=True)
        )
        # After an end comes the true last observation, so a time limit keeps its future value.
        values = agent.critic(torch.cat([batch[0], self.seen[0][None]]))[..., 0]
        advantages = rewards.float() + DISCOUNT * values[1:] * ~terminal - values[:-1]
        for t in reversed(range(HORIZON - 1)):
            advantages[t] += DISCOUNT * TRACE_DECAY * ~last[t] * advantages[t + 1]
        return [x[is_real] for x in (*batch, advantages, advantages + values[:-1])]


def loss_of(agent: Agent, batch: list[torch.Tensor]) -> torch.Tensor:
    """PPO's clipped objective, with an entropy bonus and the error of the values."""
    obs, legal, action, old, advantage, target = batch
    log_odds = agent.log_odds(obs, legal)
    ratio = (log_odds.gather(1, action) - old)[:, 0].exp()
    advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    entropy = -(log_odds.exp() * log_odds).sum(-1)
    error = (agent.critic(obs)[:, 0] - target).square()
    return (error / 2 - gain - ENTROPY_WEIGHT * entropy).mean()


def train(envs: Any, steps: int, rate: float = 2e-3, seed: int = 0) -> float:
    """Train for about so many steps, and give the mean return of the last 100 episodes."""
    torch.manual_seed(seed)
    collector = Collector(envs, *envs.reset(seed=seed))
    agent = Agent(collector.seen[0].shape[1], collector.choices)
    optimizer = torch.optim.Adam(agent.parameters(), rate, fused=True)
    updates = -(-steps // (HORIZON * len(collector.ended)))
    for update in range(updates):
        optimizer.param_groups[0]["lr"] = rate * (1 - update / updates)
        batch = collector.collect(agent)
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(batch[0])).chunk(MINIBATCHES):
                optimizer.zero_grad()
                loss_of(agent, [x[rows] for x in batch]).backward()
                optimizer.step()
    return float(np.mean(collector.returns)) if collector.returns else float("nan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("package", help="the name that enfold export was given")
    parser.add_argument("--envs", type=int, default=64)
    parser.add_argument("--steps", type=int, default=300_000)
    parser.add_argument("--rate", type=float, default=2e-3, help="the first learning rate")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)  # The networks are too small for more.
    envs, start = importlib.import_module(args.package).make_vec(args.envs), time.perf_counter()
    score = train(envs, args.steps, args.rate, args.seed)
    print(f"mean return {score:.2f} after {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
