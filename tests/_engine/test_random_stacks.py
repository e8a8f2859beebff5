"""A random stack is refused exactly where the rules say, and otherwise matches the reference.

For a longer search, run `make test-stacks SEEDS=500`.
"""

import collections
import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold import Continuous, Discrete, Info, PyTreeSpace
from tests._engine import reference as ref
from tests._engine.kinds import KINDS

STEPS = 12


class Drift(enfold.Environment):
    """Is pushed about by its actions, and ends on a large one or on step 5."""

    gain: float = 1.0
    agents: tuple = enfold.static_field(default=())

    @property
    def observation_space(self):
        one = {"place": Continuous.from_shape(-3, 3, (2,)), "time": Discrete(1000)}
        return PyTreeSpace(self.join([one, one]))

    @property
    def action_space(self):
        one = Continuous.from_shape(-1, 2, (2, 1))
        return PyTreeSpace(self.join([one, one])) if self.agents else one

    def join(self, values):
        return dict(zip(self.agents, values, strict=True)) if self.agents else values[0]

    def begin(self, episodes, time=0, place=None):
        if place is None:
            place = jnp.clip(self.gain / 4 + jnp.asarray(episodes % 4, float) / 8, -3, 3)
        places = [jnp.stack([place, 0.0]), jnp.stack([place, 0.5])]
        return self.report(episodes, jnp.int32(time), places, [0, 0], False)

    def init(self, key):
        return self.begin(jnp.int32(0))

    def step(self, state, action):
        actions = [action[agent] for agent in self.agents] if self.agents else [action, action]
        pairs = zip(state["places"], actions, strict=True)
        places = [jnp.clip(place / 2 + self.gain * x[:, 0], -3, 3) for place, x in pairs]
        time = state["time"] + 1
        rewards = [place[0] + time.astype(float) for place in places]
        ended = (time >= 5) | (actions[0][1, 0] > 1.03)
        return self.report(state["episodes"], time, places, rewards, ended)

    def report(self, episodes, time, places, rewards, ended):
        obs = self.join([{"place": place, "time": time} for place in places])
        state = {"episodes": episodes, "time": time, "places": places}
        return state, Info(obs=obs, reward=self.join(rewards), terminated=ended)


class LastingDrift(Drift):
    """Starts each episode somewhere else."""

    def reset(self, key, state):
        return self.begin(state["episodes"] + 1)


def has(names, tag):
    return any(tag in KINDS[name].tags for name in names)


def batch_shape(names):
    return tuple(KINDS[name].batch for name in reversed(names) if KINDS[name].batch)


def shared_normalisers(names):
    return [i for i, x in enumerate(names) if has([x], "normalises") and batch_shape(names[:i])]


def action_bounds(names):
    bounds = -1.0, 2.0, (2, 1)
    for name in names:
        bounds = KINDS[name].action(*bounds)
    return bounds


def is_refused(base, names, name):
    """The documented rules, for the wrapper `name` around `names`."""
    if has([name], "controls") and (has(names, "resets") or shared_normalisers(names)):
        return True
    return {
        "StateInjection": has(names, "keeps"),
        "PooledInitVmap": has(names, "keeps") or batch_shape(names) or type(base) is LastingDrift,
        "StackAgents": not base.agents or "StackAgents" in names,
        "RescaleAction": np.isinf(action_bounds(names)[0]),
        "DiscretizeAction": np.isinf(action_bounds(names)[0]),
    }.get(name, False)


def draw_stack(rng):
    """A base environment, the names of the wrappers that it accepted, and the stack."""
    base = rng.choice([Drift, Drift, LastingDrift])(agents=rng.choice([(), (), ("b", "a")]))
    wanted = rng.choices(list(KINDS), k=rng.randint(2, 6))
    for options in (
        ["AutoReset", "AutoReset", "PooledInitVmap", "Metadata"],
        ["Vmap", "VmapEnvs", "Metadata"],
        ["ObservationNormalization", "RewardNormalization", "EpisodeStatistics"],
        ["StackAgents", "StateInjection", "Truncation"],
    ):
        wanted.insert(rng.randint(0, len(wanted)), rng.choice(options))
    env, one, names = base, Drift(), []
    if type(base) is Drift and not {"Randomize", "VmapEnvs", "StateInjection"} & {*wanted}:
        # The reference knows one task, so the other is never drawn.
        tasks = enfold.MultiTaskWrapper([base, base.replace(gain=0.5)], weights=[1, 0])
        env = rng.choice([base, tasks])
    for name in wanted:
        if is_refused(base, names, name):
            with pytest.raises(ValueError, match=f"{name}|pooled start|infinite bounds"):
                KINDS[name].wrap(env, one)
        elif len(batch_shape([*names, name])) <= 2:
            env = KINDS[name].wrap(env, one)
            one = KINDS[name].wrap(one, one) if has([name], "spaces") else one
            names.append(name)
    return base, names, env


def reference_for(base, names):
    envs, stacks, seen = [], [], collections.defaultdict(list)
    shape, alone = batch_shape(names), None
    for index in np.ndindex(shape):
        gain, stack = 2.0 ** names.count("Randomize"), []
        for depth, name in enumerate(names):
            outer = index[: len(shape) - len(batch_shape(names[:depth]))]
            gain *= 0.5 ** outer[-1] if name == "VmapEnvs" else 1
            alone = len(stack) if [depth] == shared_normalisers(names)[:1] else alone
            stack += KINDS[name].layers(*action_bounds(names[:depth]), seen[depth, outer])
        envs.append(ref.Drift(base.agents or ("",), type(base) is LastingDrift, gain))
        stacks.append(stack)
    return ref.Batch(envs, stacks, len(stack) if alone is None else alone, has(names, "resets"))


def check_stack(seed):
    rng = random.Random(seed)
    base, names, env = draw_stack(rng)
    env = enfold.with_backend(env, "native" if seed % 3 == 2 else "xla")
    print(seed, type(env.unwrapped).__name__, base.agents, names)
    expected, shape = reference_for(base, names), batch_shape(names)
    if isinstance(env.unwrapped, enfold.MultiTaskWrapper):  # It clips actions to the task's space.
        for stack in expected.stacks:
            stack.insert(0, ref.Act(lambda x: np.clip(x, -1, 2)))
        expected.alone += 1

    def join(by_agent):
        if "StackAgents" in names:
            return jax.tree.map(lambda *xs: np.stack(xs), *(by_agent[a] for a in base.agents))
        return by_agent if base.agents else by_agent[""]

    def compare(info, index, want):
        got = {"obs": info.obs, "reward": info.reward}
        got |= {"terminated": info.terminated, "truncated": info.truncated}
        if "EpisodeStatistics" in names:
            got |= {"returns": info.stats.reward, "length": info.stats.length}
        if "ObserveState" in names:
            got |= {"place": info.critic_obs}
        got = jax.tree.map(lambda x: x[index], got)
        if want is None:
            assert not any(np.any(x) for x in jax.tree.leaves(got))
            return
        want = {name: join(x) if isinstance(x, dict) else x for name, x in want.items()}
        want = {name: x for name, x in want.items() if name != "place" or name in got}
        assert jax.tree.structure(got) == jax.tree.structure(want)
        for (path, a), b in zip(jax.tree.leaves_with_path(got), jax.tree.leaves(want), strict=True):
            assert np.shape(a) == np.shape(b)
            np.testing.assert_allclose(a, b, rtol=3e-3, atol=3e-3, err_msg=f"{path} at {index}")

    def check(result, wanted):
        state, info, inside = result
        info = jax.device_get(info)
        assert inside
        assert (info.get("final") is not None) == expected.auto_resets
        for index, want, final in zip(np.ndindex(shape), wanted, expected.finals, strict=True):
            compare(info, index, want)
            if expected.auto_resets:
                compare(info.final, index, final)
        return state

    traces, as_argument = collections.Counter(), rng.random() < 0.5

    @jax.jit(static_argnums=0)
    def call(method, passed, *args):
        traces[method] += 1
        stack = env if passed is None else passed
        if method == "inject":
            start, info = base.begin(jnp.int32(0), time=1, place=-1.5)
            method, args = "reset", (args[0], stack.set_reset_state(args[1], start, info.obs))
        state, info = getattr(stack, method)(*args)
        space = stack.observation_space
        return state, info, space.contains(info.obs) & space.contains(info.next_obs)

    passed, key = env if as_argument else None, jax.random.key(seed)
    state = check(call("init", passed, key), expected.start())
    injects = [name for name in names if not KINDS[name].batch][:1] == ["StateInjection"]
    interrupt, numbers = injects or rng.random() < 0.25, np.random.default_rng(seed)
    for time in range(STEPS):
        if interrupt and time == STEPS // 2:
            if injects:
                for instance in expected.envs:
                    instance.injected = True
                expected.start()
            result = call("inject" if injects else "reset", passed, key, state)
            state = check(result, expected.start())
        size = action_bounds(names)[2]
        actions = [
            {agent: numbers.integers(-12, 18, size) / 8 for agent in instance.agents}
            for instance in expected.envs
        ]
        action = jax.tree.map(
            lambda *xs: np.reshape(xs, shape + xs[0].shape).astype(np.float32), *map(join, actions)
        )
        state = check(call("step", passed, state, action), expected.step(actions))
    assert traces["step"] == 1


@pytest.mark.parametrize("seed", range(int(os.environ.get("STACK_SEEDS", 8))))
def test_a_random_stack_is_refused_or_matches_the_reference(seed):
    check_stack(seed)
    if seed % 20 == 19:
        jax.clear_caches()
