"""Wrappers that a user writes: as hooks, and by overriding `init`, `reset` and `step`."""

import functools
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from tests.toys import Counter, Walk, assert_trees_match
from tests.wrappers.helpers import KEY, Hunt, close, run, stack

BATCH = (e.VmapWrapper, 2)
PAIR = e.Continuous.from_shape(-9, 9, (2,))


class Change(e.Wrapper):
    """Observes the change since the last step."""

    def on_start(self, state, info):
        return info.obs, info.update(obs=jnp.zeros_like(info.obs))

    def on_step(self, state, action, info):
        return info.obs, info.update(obs=info.obs - state)


class Noise(e.Wrapper):
    """Pays random numbers, from a key that outlives episodes."""

    def init_state(self, key, info):
        return key

    def on_step(self, key, action, info):
        key, draw = jax.random.split(key)
        return key, info.update(reward=jax.random.uniform(draw))


class Tally(e.WrappedState):
    steps: jax.Array


class InitOnly(e.Wrapper):
    def init(self, key):
        inner, info = self.env.init(key)
        return Tally(inner, 0), info.update(total=0)


class NoReset(InitOnly):
    def step(self, state, action):
        inner, info = self.env.step(state.inner_state, action)
        return Tally(inner, state.steps + 1), info.update(total=state.steps + 1)


class Lifetime(NoReset):
    def reset(self, key, state):
        inner, info = self.env.reset(key, state.inner_state)
        return state.replace(inner_state=inner), info.update(total=state.steps)


class Shifted(e.Wrapper):
    def init(self, key):
        state, info = self.env.init(key)
        return state, info.update(obs=info.obs + 100)

    def step(self, state, action):
        state, info = self.env.step(state, action)
        return state, info.update(obs=info.obs + 100)


def test_hooks_are_right_outside_batching_and_auto_reset():
    infos = run(stack(Counter(), e.AutoResetWrapper, BATCH, BATCH, Change), 4)[2]
    close(infos.obs[:, 1, 0], [1, 1, 0, 1])
    close(infos.next_obs[:, 1, 0], [1, 1, 1, 1])


def test_lasting_state_has_the_same_key_in_every_order_and_its_own_for_each_instance():
    inside = run(stack(Counter(), Noise, e.AutoResetWrapper, BATCH), 7)[2]
    assert len(np.unique(inside.reward)) == 14
    outside = stack(Counter(), e.AutoResetWrapper, BATCH, e.ObservationNormalizationWrapper, Noise)
    close(run(outside, 7)[2].reward, inside.reward)


def test_each_agent_has_its_own_key():
    rewards = run(Noise(Hunt()), 2)[2].reward
    assert len(np.unique(list(rewards.values()))) == 4


def test_a_wrapper_that_declares_it_may_end_an_episode():
    class StopAtTwo(e.Wrapper):
        controls_episodes = True

        def on_step(self, state, action, info):
            return state, info.update(terminated=info.terminated | (info.obs >= 2))

    close(run(stack(Counter(9), BATCH, StopAtTwo, e.AutoResetWrapper), 3)[2].obs[:, 0], [1, 0, 1])
    with pytest.raises(ValueError, match=r"AutoResetWrapper\(StopAtTwo\(env\)\)"):
        StopAtTwo(e.AutoResetWrapper(Counter()))


def test_overridden_methods_are_lifted_over_a_batch():
    infos = run(stack(Counter(), BATCH, Lifetime, e.AutoResetWrapper), 5)[2]
    close(infos.total[:, 1], [1, 2, 3, 4, 5])
    close(infos.obs[:, 1], [1, 2, 0, 1, 2])
    assert_trees_match(run(stack(Counter(), Lifetime, e.AutoResetWrapper, BATCH), 5)[2], infos)


def test_what_init_does_applies_to_every_episode():
    close(run(stack(Counter(), Shifted, e.AutoResetWrapper), 3)[2].obs, [101, 102, 100])
    with pytest.raises(TypeError, match=r"Shifted defines init, so it must define reset"):
        run(stack(Walk(), Shifted, e.AutoResetWrapper), 1)


@pytest.mark.parametrize("inner", [Counter(), e.VmapWrapper(Counter(), 2)])
@pytest.mark.parametrize(("wrapper", "method"), [(NoReset, "reset"), (InitOnly, "step")])
def test_state_added_in_init_needs_the_other_methods(inner, wrapper, method):
    with pytest.raises(TypeError, match=f"adds state in init, so it must define {method}"):
        run(stack(inner, wrapper, e.AutoResetWrapper), 1)


@pytest.mark.parametrize("after", [(), (BATCH, e.ObservationNormalizationWrapper)])
def test_an_extra_that_only_step_gives_is_named(after):
    class Late(e.Wrapper):
        def on_step(self, state, action, info):
            return state, info.update(bonus=1.0)

    with pytest.raises(TypeError, match=r"info\.bonus comes from step but not from init"):
        run(stack(Counter(), e.AutoResetWrapper, *after, Late), 1)


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        ({"on_step": lambda self, state, action, info: info}, r"must return \(state, info\)"),
        ({"on_action": lambda self, state, action: action}, r"must return \(state, action\)"),
        ({"on_step": lambda self, state, action, info: (1, info)}, "Define on_start"),
        ({"step": lambda self, state, action: state}, r"must return \(state, Info\)"),
    ],
)
def test_a_hook_that_returns_the_wrong_thing_is_named(hook, message):
    with pytest.raises(TypeError, match=message):
        run(e.AutoResetWrapper(type("Broken", (e.Wrapper,), hook)(Counter())), 1)


def test_a_space_is_lifted_however_it_is_declared():
    class Constant(e.Wrapper):
        observation_space = PAIR

    class Cached(e.Wrapper):
        @functools.cached_property
        def observation_space(self):
            return PAIR

    class Field(e.Wrapper):
        observation_space: e.Space

    inner = e.VmapWrapper(Hunt(), 3)
    for env in (Constant(inner), Cached(inner), Field(inner, PAIR)):
        copy = jax.tree.map(lambda leaf: leaf, env.replace(batch_size=4))
        assert copy.observation_space.shape == {"wolf": (4, 2), "hare": (4, 2)}


def test_attributes_and_replace_reach_through_the_stack():
    env = stack(Counter(start=5.0), Change, BATCH)
    assert (env.start, env.replace(start=7.0).unwrapped) == (5.0, Counter(start=7.0))
    assert repr(env) == "VmapWrapper(Change(Counter(start=5.0)), batch_size=2)"
    with pytest.raises(AttributeError, match="speed"):
        _ = env.speed
    with pytest.raises(TypeError, match="no field 'speed'"):
        env.replace(speed=1.0)


def test_swapped_arguments_and_a_foreign_state_are_refused():
    env = Change(Counter())
    with pytest.raises(TypeError, match="swapped"):
        env.reset(env.init(KEY)[0], KEY)
    with pytest.raises(TypeError, match="same stack"):
        env.step(Counter().init(KEY)[0], 0)


def test_find_state_gives_the_one_live_node_of_a_type():
    env = stack(
        Counter(),
        (e.TruncationWrapper, 9),
        e.StateInjectionWrapper,
        e.AutoResetWrapper,
        e.EpisodeStatisticsWrapper,
    )
    state = run(env, 4)[1]
    assert e.find_state(state, e.TruncationState).own == 1
    assert e.find_state(state, e.EpisodeStatistics).length == 1
    assert state.unwrapped == 1
    with pytest.raises(LookupError, match="no RandomizeState"):
        e.find_state(state, e.RandomizeState)
    with pytest.raises(LookupError, match="2 of HookState"):
        e.find_state(state, e.HookState)


@pytest.mark.parametrize("base", [e.Wrapper, e.RewardNormalizationWrapper, e.ClipActionWrapper])
def test_a_wrapper_may_give_its_helpers_any_private_name(base):
    names = ["_apply", "_start", "_advance", "_copy", "_set", "_inner", "_flatten", "_rule"]
    own = type("Own", (base,), dict.fromkeys(names, lambda self: None))
    batch = stack(Counter(), e.AutoResetWrapper, BATCH)
    assert_trees_match(run(own(batch), 4)[2], run(base(batch), 4)[2])


def test_profiles_name_every_wrapper():
    env = stack(Counter(), Shifted, Change, e.AutoResetWrapper, BATCH, e.RewardNormalizationWrapper)
    env, state = e.with_backend(env, "xla"), jax.eval_shape(env.init, KEY)[0]
    text = jax.jit(env.step).lower(state, env.action_space.template).compile().as_text()
    order = "RewardNormalizationWrapper.*VmapWrapper.*AutoResetWrapper.*Change/Shifted/"
    assert re.search(order, text)


def test_completion_lists_the_extras_and_the_inner_attributes():
    env = e.EpisodeStatisticsWrapper(e.StateInjectionWrapper(Counter()))
    assert {"step", "length", "set_reset_state"} <= set(dir(env))
    assert {"next_obs", "stats"} <= set(dir(jax.eval_shape(env.init, KEY)[1]))


def paying(self, value):
    return value


@pytest.mark.parametrize(
    ("base", "methods", "message"),
    [
        (e.Wrapper, {"on_reward": paying}, "on_reward is never called.*Write on_step"),
        (e.Wrapper, {"observation": paying}, "Write on_observation"),
        (e.Wrapper, {"on_reset": paying}, "Write on_start"),
        (
            e.Wrapper,
            {"on_observation": paying, "on_info": paying},
            "on_observation would be skipped",
        ),
        (e.Wrapper, {"on_action": paying, "step": Shifted.step}, "on_action would be skipped"),
        (e.ObserveHistoryWrapper, {"on_info": paying}, "on_info would be skipped"),
        (Change, {"on_observation": paying}, "on_observation would be skipped"),
        (e.AutoResetWrapper, {"on_info": paying}, "on_info would be skipped"),
    ],
)
def test_a_method_that_looks_like_a_hook_is_never_ignored(base, methods, message):
    with pytest.raises(TypeError, match=message):
        run(type("Own", (base,), methods)(Counter()), 1)


def test_a_helper_beside_a_hook_may_have_gymnasiums_name_and_a_mixin_may_override():
    class Doubles(e.Wrapper):
        def reward(self, reward):
            return 2 * reward

        def on_observation(self, obs):
            return -obs

        def on_step(self, state, action, info):
            state, info = super().on_step(state, action, info)
            return state, info.update(reward=self.reward(info.reward))

    class Tips:
        def step(self, state, action):
            state, info = self.env.step(state, action)
            return state, info.update(reward=info.reward + 1)

    infos = run(stack(Counter(), type("Mixed", (Tips, e.Wrapper), {}), Doubles), 1)[2]
    assert (infos.obs, infos.reward) == (-1, 4)


@pytest.mark.parametrize("change", [lambda x: x[None], lambda x: x.astype(int), lambda x: {"x": x}])
def test_a_hook_that_changes_the_observations_layout_needs_a_space(change):
    wrapper = type("Own", (e.Wrapper,), {"on_observation": lambda self, obs: change(obs)})
    with pytest.raises(ValueError, match="Define observation_space"):
        run(wrapper(Counter()), 1)


class SeesStart(e.Wrapper):
    def on_info(self, info):
        return info.update(seen=self.env.unwrapped.start, forwarded=self.env.start)


class PaysStart(e.Wrapper):
    def step(self, state, action):
        state, info = self.env.step(state, action)
        return state, info.update(reward=self.env.unwrapped.start)


@pytest.mark.parametrize("between", [(), (e.AutoResetWrapper, BATCH, e.RewardNormalizationWrapper)])
def test_a_wrapper_reads_the_parameters_of_the_running_episode(between):
    def draw(key, env):
        return env.replace(start=jax.random.uniform(key, maxval=100))

    env = stack(Counter(), (e.RandomizeWrapper, draw), PaysStart, *between, SeesStart)
    first, _, infos = run(env, 7 if between else 3)
    starts = infos.next_obs - (1 + np.arange(len(infos.obs)) % 3).reshape(-1, *[1] * bool(between))
    close(first.seen, first.obs)
    for read in (infos.seen, infos.forwarded, infos.get("unnormalized_reward", infos.reward)):
        close(read, starts, 1e-4)


def test_a_state_of_another_batch_size_is_refused():
    state = e.VmapWrapper(Counter(), 1).init(KEY)[0]
    with pytest.raises(ValueError, match=r"A batch of 4 got a state with an array of shape \(1,\)"):
        e.VmapWrapper(Counter(), 4).step(state, jnp.zeros(4, int))


def test_a_fresh_state_can_be_donated():
    env = e.StateInjectionWrapper(e.create("enfold::CartPole-v1"))
    env = stack(
        env, Change, e.EpisodeStatisticsWrapper, e.AutoResetWrapper, e.RewardNormalizationWrapper
    )
    state, first = env.init(KEY)
    assert jax.jit(env.step, donate_argnums=0)(state, 0)[1].stats.length == 1
    assert first.stats.length == 0


class Record(NamedTuple):
    obs: jax.Array
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    level: jax.Array

    def update(self, **changes):
        return self._replace(**changes)


class OwnRecord(Counter):
    def init(self, key):
        return 0, Record(0.0, 0.0, False, False, 7)

    def reset(self, key, state):
        return self.init(key)

    def step(self, state, action):
        return state + 1, Record(state + 1.0, 1.0, state >= 2, False, 7)


def test_an_own_record_serves_as_an_info_and_a_reset_that_keeps_nothing_fits_a_pool():
    infos = run(e.PooledInitVmapWrapper(OwnRecord(), 2, 2), 4)[2]
    close(infos.obs[:, 0], [1, 2, 0, 1])
    assert (infos.level == 7).all()
    assert e.evaluate(OwnRecord(), None, KEY, 1).returns == 3
