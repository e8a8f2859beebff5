"""What a stack of wrappers should do, as a plain Python loop over instances in float64.

Nothing here uses enfold. An Info is a dict, whose `obs` and `reward` are dicts by agent; a
single-agent environment has the one agent "".
"""

import collections
import dataclasses

import numpy as np
from jax import tree


def is_float(x):
    return np.asarray(x).dtype.kind == "f"


@dataclasses.dataclass
class Drift:
    """The same rules as `Drift` in test_random_stacks.py."""

    agents: tuple
    lasting: bool
    gain: float
    injected: bool = False
    episodes: int = -1

    def start(self):
        self.episodes = self.episodes + 1 if self.lasting else 0
        self.time, place = 0, min(self.gain / 4 + self.episodes % 4 / 8, 3)
        if self.injected:
            self.episodes, self.time, place = 0, 1, -1.5
        self.places = {agent: np.array([place, i / 2]) for i, agent in enumerate(self.agents)}
        return self.report(dict.fromkeys(self.agents, 0.0), False)

    def step(self, action):
        self.time += 1
        for agent, place in self.places.items():
            self.places[agent] = np.clip(place / 2 + self.gain * action[agent][:, 0], -3, 3)
        rewards = {agent: place[0] + self.time for agent, place in self.places.items()}
        return self.report(rewards, self.time >= 5 or action[self.agents[0]][1, 0] > 1.03)

    def report(self, reward, terminated):
        obs = {a: {"place": x, "time": np.int32(self.time)} for a, x in self.places.items()}
        flags = {"terminated": bool(terminated), "truncated": False}
        return {"obs": obs, "reward": reward, "place": self.places[self.agents[0]], **flags}


class Layer:
    """One wrapper of one instance. By default, it passes everything on."""

    repeats = 1

    def begin(self, info):
        return self.both(info)

    def after(self, action, info):
        return self.both(info)

    def both(self, info):
        return info

    def act(self, action):
        return action


def each(info, name, fn):
    return info | {name: {agent: fn(agent, value) for agent, value in info[name].items()}}


class Observe(Layer):
    def __init__(self, fn):
        self.both = lambda info: each(info, "obs", lambda _, obs: fn(obs))


class Pay(Layer):
    def __init__(self, fn):
        self.after = lambda action, info: each(info, "reward", lambda _, reward: fn(reward))


class Act(Layer):
    def __init__(self, fn):
        self.act = lambda action: {agent: fn(x) for agent, x in action.items()}


class Repeat(Layer):
    def __init__(self, repeats):
        self.repeats = repeats


class Trial(Layer):
    """`step` restarts the layers beneath it."""

    def __init__(self, episodes):
        self.episodes = episodes

    def begin(self, info):
        self.left, self.earlier = self.episodes - 1, None
        return info

    def after(self, action, info):
        if self.earlier is None or "returns" not in info:
            return info
        totals = each(info, "returns", lambda agent, x: x + self.earlier["returns"][agent])
        return totals | {"length": info["length"] + self.earlier["length"]}

    def go_on(self, last, first):
        self.left, self.earlier = self.left - 1, last
        return across(last, first) | {"terminated": False, "truncated": False}


class LateObservations(Layer):
    def __init__(self, steps):
        self.steps = steps

    def begin(self, info):
        self.seen = [info["obs"]] * self.steps
        return info

    def after(self, action, info):
        self.seen.append(info["obs"])
        return info | {"obs": self.seen.pop(0)}


class LateActions(Layer):
    def __init__(self, steps, idle):
        self.steps, self.idle = steps, idle

    def begin(self, info):
        self.waiting = [dict.fromkeys(info["obs"], self.idle)] * self.steps
        return info

    def act(self, action):
        self.waiting.append(action)
        return self.waiting.pop(0)


class FirstAction(Layer):
    def begin(self, info):
        self.first = None
        return info

    def act(self, action):
        self.first = self.first or action
        return self.first


class Truncate(Layer):
    def __init__(self, limit):
        self.limit = limit

    def begin(self, info):
        self.steps = 0
        return info

    def after(self, action, info):
        self.steps += 1
        late = info["truncated"] or self.steps >= self.limit
        return info | {"truncated": late and not info["terminated"]}


class Statistics(Layer):
    def begin(self, info):
        self.rewards = []
        return self.both(info)

    def after(self, action, info):
        self.rewards.append(info["reward"])
        return self.both(info)

    def both(self, info):
        totals = {agent: sum(r[agent] for r in self.rewards) for agent in info["reward"]}
        return info | {"returns": totals, "length": len(self.rewards)}


class Frames(Layer):
    def begin(self, info):
        self.frames = collections.deque([info["obs"]], maxlen=2)
        return self.both(info)

    def both(self, info):
        self.frames.append(info["obs"])
        return info | {"obs": tree.map(lambda *xs: np.stack(xs), *self.frames)}


class History(Layer):
    def __init__(self, low, high, shape):
        self.low, self.high, self.shape = low, high, shape

    def begin(self, info):
        self.steps = -1
        return self.after(dict.fromkeys(info["obs"], np.zeros(self.shape)), info)

    def after(self, action, info):
        self.steps += 1

        def observe(agent, obs):
            return {
                "obs": obs,
                "prev_action": np.clip(action[agent], self.low, self.high),
                "prev_reward": np.float64(info["reward"][agent] if self.steps else 0),
                "is_first": np.bool_(self.steps == 0),
                "step": np.int32(self.steps),
            }

        return each(info, "obs", observe)


class EpisodeBonus(Layer):
    episodes = 0

    def begin(self, info):
        self.episodes += 1
        return info

    def after(self, action, info):
        return each(info, "reward", lambda _, reward: reward + self.episodes)


class CountObservations(Layer):
    def __init__(self, seen):
        self.seen = seen

    def both(self, info):
        self.seen.append(info["obs"])
        return info


class NormalizeObservations(CountObservations):
    def both(self, info):
        def standardize(x, *seen):
            if not is_float(x):
                return x
            return np.clip((x - np.mean(seen, 0)) / np.sqrt(np.var(seen, 0) + 1e-8), -2, 2)

        return info | {"obs": tree.map(standardize, info["obs"], *self.seen)}


class CountReturns(Layer):
    def __init__(self, seen):
        self.seen = seen

    def begin(self, info):
        self.returns = dict.fromkeys(info["reward"], 0.0)
        return info

    def after(self, action, info):
        self.returns = {a: 0.9 * self.returns[a] + reward for a, reward in info["reward"].items()}
        self.seen.append(self.returns)
        return info


class NormalizeRewards(Layer):
    def __init__(self, seen):
        self.seen = seen

    def after(self, action, info):
        def standardize(agent, reward):
            return np.clip(reward / np.sqrt(np.var([x[agent] for x in self.seen]) + 1e-8), -4, 4)

        return each(info, "reward", standardize)


def is_done(info):
    return info["terminated"] or info["truncated"]


def across(last, first):
    return last | {"obs": first["obs"], "place": first["place"]}


def start(env, layers):
    info = env.start()
    for layer in layers:
        info = layer.begin(info)
    return info


def step(env, layers, action):
    if not layers:
        return env.step(action)
    *inner, layer = layers
    infos = []
    while len(infos) < layer.repeats and not (infos and is_done(infos[-1])):
        infos.append(step(env, inner, layer.act(action)))
    total = each(infos[-1], "reward", lambda agent, _: sum(x["reward"][agent] for x in infos))
    info = layer.after(action, total)
    if isinstance(layer, Trial) and is_done(info) and layer.left:
        return layer.go_on(info, start(env, inner))
    return info


@dataclasses.dataclass
class Batch:
    """Instances, each with its layers from the inside out.

    Up to `alone`, each instance runs by itself. From there outward, where statistics are shared,
    all instances pass through a layer before any enters the next.
    """

    envs: list
    stacks: list
    alone: int
    auto_resets: bool

    def __post_init__(self):
        self.finals = [None] * len(self.envs)

    def start(self):
        infos = [start(e, s[: self.alone]) for e, s in zip(self.envs, self.stacks, strict=True)]
        for depth in range(self.alone, len(self.stacks[0])):
            infos = [s[depth].begin(info) for s, info in zip(self.stacks, infos, strict=True)]
        return infos

    def step(self, actions):
        lasts, firsts, given = [], [], []
        for env, stack, action in zip(self.envs, self.stacks, actions, strict=True):
            given.append({})
            for depth in reversed(range(self.alone, len(stack))):
                given[-1][depth], action = action, stack[depth].act(action)
            lasts.append(step(env, stack[: self.alone], action))
            restarts = self.auto_resets and is_done(lasts[-1])
            firsts.append(start(env, stack[: self.alone]) if restarts else None)
        for depth in range(self.alone, len(self.stacks[0])):
            for i, stack in enumerate(self.stacks):
                lasts[i] = stack[depth].after(given[i][depth], lasts[i])
                firsts[i] = firsts[i] and stack[depth].begin(firsts[i])
        for i, first in enumerate(firsts):
            if first:
                self.finals[i], lasts[i] = lasts[i], across(lasts[i], first)
        return lasts
