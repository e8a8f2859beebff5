import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from enfold._base import named_leaves
from tests.toys import Counter, Walk, assert_trees_match, play
from tests.wrappers.helpers import KEY, close, run, stack


class Dice(e.Environment):
    """Every step pays a random number from the key in its state, and ends the episode."""

    legacy: bool = e.static_field(default=False)

    observation_space = e.Discrete(1)
    action_space = e.Discrete(1)

    def init(self, key):
        rng = jax.random.key_data(key) if self.legacy else key
        return {"rng": rng}, e.Info(obs=jnp.int32(0), reward=0, terminated=False)

    def step(self, state, action):
        reward = jax.random.uniform(state["rng"])
        return state, e.Info(obs=jnp.int32(0), reward=reward, terminated=True)


def after_injection(env, steps, *args, **fields):
    @jax.jit
    def go():
        state = env.set_reset_state(env.init(KEY)[0], *args, **fields)
        zeros = jax.tree.map(
            lambda leaf: jnp.zeros((steps, *leaf.shape), leaf.dtype), env.action_space.template
        )
        return jax.lax.scan(env.step, state, zeros)[1], env.reset(KEY, state)[1]

    return go()


def test_an_injected_state_applies_at_once_and_on_every_reset():
    env = stack(Counter(4), e.StateInjectionWrapper, e.AutoResetWrapper, (e.FrameStackWrapper, 2))
    infos, first = after_injection(env, 4, 2, 2.0)
    close(infos.obs, [[2, 3], [2, 2], [2, 3], [2, 2]])
    close(first.obs, [2, 2])


@pytest.mark.parametrize(
    "wrappers",
    [
        (e.StateInjectionWrapper, e.AutoResetWrapper, (e.VmapWrapper, 2)),
        ((e.VmapWrapper, 2), e.StateInjectionWrapper, e.AutoResetWrapper),
    ],
)
def test_each_instance_takes_its_own_state_through_outer_wrappers(wrappers):
    env = stack(Counter(), *wrappers, e.ObservationNormalizationWrapper)
    infos, _ = after_injection(env, 2, np.array([1, 2]), np.array([1.0, 2.0]))
    close(infos.unnormalized_obs, [[2, 2], [1, 2]])
    close(infos.terminated, [[0, 1], [1, 1]])


def test_injection_works_inside_scan():
    env = stack(Counter(100), e.StateInjectionWrapper, e.AutoResetWrapper)

    def visit(state, level):
        return env.step(env.set_reset_state(state, level, level.astype(float)), 0)

    infos = jax.jit(lambda: jax.lax.scan(visit, env.init(KEY)[0], jnp.array([5, 20, 7]))[1])()
    close(infos.obs, [6, 21, 8])


@pytest.mark.parametrize("legacy", [False, True])
def test_episodes_from_one_injected_state_draw_other_numbers(legacy):
    env = stack(Dice(legacy), e.StateInjectionWrapper, e.AutoResetWrapper, (e.VmapWrapper, 2))
    infos, _ = after_injection(env, 3, Dice(legacy).init(KEY)[0], 0)
    assert len(np.unique(infos.reward)) == 6


def test_further_fields_go_in_by_keyword():
    game = e.create("enfold::TicTacToe-v0")
    level, info = jax.jit(lambda: game.step(game.init(KEY)[0], dict.fromkeys(game.agents, 0)))()
    env = stack(game, e.StateInjectionWrapper, e.AutoResetWrapper)
    seen = {"action_mask": info.action_mask, "alive": info.alive, "active": info.active}
    infos, _ = after_injection(env, 1, level, info.obs, **seen)
    assert infos.terminated[0]  # cell 0 is taken
    close(infos.action_mask["player_1"][0], [0] + [1] * 8)
    assert infos.active["player_1"][0]
    with pytest.raises(ValueError, match="Pass action_mask="):
        after_injection(env, 1, level, info.obs)
    with pytest.raises(ValueError, match="no field 'mask'"):
        after_injection(env, 1, level, info.obs, mask=0, **seen)


def test_a_state_that_does_not_fit_is_refused():
    env = stack(Counter(), e.StateInjectionWrapper, (e.VmapWrapper, 2))
    with pytest.raises(ValueError, match=r"reset_state has shape \(3,\)"):
        after_injection(env, 1, np.zeros(3, int), 0.0)
    with pytest.raises(ValueError, match="does not match the environment"):
        after_injection(env, 1, {"count": 1}, 0.0)


def test_until_an_injection_episodes_start_as_usual():
    actions = np.int32([1, 0, 1])
    plain = run(e.AutoResetWrapper(Walk()), actions)[2]
    assert_trees_match(
        run(stack(Walk(), e.StateInjectionWrapper, e.AutoResetWrapper), actions)[2], plain
    )


def shift(key, env):
    return env.replace(start=env.start + jax.random.uniform(key))


def test_parameters_are_drawn_from_the_original_for_each_episode_and_instance():
    traces = []

    @jax.jit
    def go(env):
        traces.append(1)
        return play(env, 40)

    for start in (0.0, 50.0):
        env = stack(
            Counter(2, start), (e.RandomizeWrapper, shift), e.AutoResetWrapper, (e.VmapWrapper, 3)
        )
        _, state, infos = jax.device_get(go(env))
        starts = infos.obs[1::2]
        assert np.all((start <= starts) & (starts <= start + 1))
        assert len(np.unique(starts)) == starts.size
        close(infos.obs[2::2], starts[:-1] + 1)
        close(e.find_state(state, e.RandomizeState).params["start"], starts[-1])
    assert len(traces) == 1


def test_a_draw_may_not_change_static_fields():
    env = e.RandomizeWrapper(Dice(), lambda key, env: env.replace(legacy=True))
    with pytest.raises(ValueError, match="leave static fields"):
        env.init(KEY)
    with pytest.raises(TypeError, match="sample must be a function"):
        e.RandomizeWrapper(Dice(), 3)


@pytest.mark.parametrize("restart", [False, True])
def test_an_injection_may_spare_other_instances_and_running_episodes(restart):
    env = stack(Counter(4), e.StateInjectionWrapper, e.AutoResetWrapper, (e.VmapWrapper, 2))
    env = stack(env, e.ObservationNormalizationWrapper, e.EpisodeStatisticsWrapper)
    chosen, actions = np.array([True, False]), jnp.zeros((5, 2), int)

    @jax.jit
    def go():
        state = env.step(env.init(KEY)[0], actions[0])[0]
        state = env.set_reset_state(state, 2, 2.0, where=chosen, restart=restart)
        state, infos = jax.lax.scan(env.step, state, actions)
        return infos, env.reset(KEY, env.clear_reset_state(state, where=chosen))[1]

    infos, cleared = go()
    close(infos.unnormalized_obs[:, 0], [3, 2, 3, 2, 3] if restart else [2, 3, 2, 3, 2])
    close(infos.unnormalized_obs[:, 1], [2, 3, 0, 1, 2])
    close(infos.stats.length[0], [1 if restart else 2, 2])
    close(cleared.unnormalized_obs, [0, 0])
    with pytest.raises(ValueError, match="where must be Booleans"):
        after_injection(env, 1, 2, 2.0, where=np.array([0, 1]))


def pick_start(weights, key, env):
    return env.replace(start=jax.random.choice(key, jnp.array([10.0, 20.0]), p=weights))


def test_a_samplers_arrays_change_with_no_new_compilation():
    traces = []

    @jax.jit
    def go(env):
        traces.append(1)
        return play(env, 2)[2]

    sampler = jax.tree_util.Partial(pick_start, jnp.array([1.0, 0.0]))
    env = stack(Counter(1), (e.RandomizeWrapper, sampler), e.AutoResetWrapper)
    close(go(env).obs, [10, 10])
    env = env.replace(sample=jax.tree_util.Partial(pick_start, jnp.array([0.0, 1.0])))
    close(go(pickle.loads(pickle.dumps(env))).obs, [20, 20])
    assert len(traces) == 1
    close(env.sample.args[0], [0, 1])


def test_drawn_parameters_are_in_the_info_under_names_that_no_wrapper_changes():
    def draw(key, env):
        return shift(key, env).replace(max_steps=jax.random.randint(key, (), 1, 2))

    inner = stack(Counter(), (e.TruncationWrapper, 9), e.EpisodeStatisticsWrapper)
    first, state, infos = run(stack(inner, (e.RandomizeWrapper, draw), e.AutoResetWrapper), 3)
    assert first.drawn_params.keys() == {"start", "TruncationWrapper.max_steps"}
    close(infos.drawn_params["start"], infos.obs)
    close(infos.final.drawn_params["start"], [first.obs, *infos.obs[:2]])
    close(e.find_state(state, e.RandomizeState).params["env.env.start"], infos.obs[-1])


def test_an_injected_state_reports_its_own_drawn_parameters():
    inner = e.RandomizeWrapper(Counter(1), shift)
    level, info = inner.init(jax.random.key(5))
    env = stack(inner, e.StateInjectionWrapper, e.AutoResetWrapper)
    close(after_injection(env, 2, level, info.obs)[0].drawn_params["start"], [info.obs] * 2)


@pytest.mark.parametrize("legacy", [False, True])
def test_reseeding_renews_this_episode_and_the_later_ones(legacy):
    env = stack(Dice(legacy), e.AutoResetWrapper, (e.VmapWrapper, 2))
    state = env.init(KEY)[0]

    @jax.jit
    def rewards(key):
        return jax.lax.scan(env.step, e.reseed(state, key), jnp.zeros((2, 2), int))[1].reward

    draws = [rewards(KEY), rewards(jax.random.key(1)), rewards(jax.random.split(KEY))]
    assert len(np.unique(draws)) == 12
    close(rewards(KEY), draws[0])


def test_reseeding_changes_nothing_but_keys():
    env = stack(Walk(), (e.RandomizeWrapper, lambda key, env: env.replace(gain=jnp.float32(2))))
    state = e.AutoResetWrapper(env).init(KEY)[0]
    before, after = (named_leaves(x) for x in (state, e.reseed(state, jax.random.PRNGKey(1))))
    changed = [name for name in before if not np.all(before[name] == after[name])]
    assert changed == [".inner_state.inner_state['key']", ".key"]
    with pytest.raises(TypeError, match="swapped"):
        e.reseed(KEY, state)
    with pytest.raises(ValueError, match="Pass one key"):
        e.reseed(state, jax.random.split(KEY, 3))
