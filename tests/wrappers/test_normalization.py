import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from enfold import ObservationNormalizationWrapper as Normalize
from tests.toys import Counter, Echo, assert_trees_match, play
from tests.wrappers.helpers import KEY, Hunt, Script, close, run, script, stack


def moments(state):
    return e.find_state(state, e.ObservationNormalizationState).statistics


def batch(env, size):
    return stack(env, e.AutoResetWrapper, (e.VmapWrapper, size))


def test_first_and_last_observations_count_once_on_either_side_of_auto_reset():
    _, state, inside = run(stack(Counter(), Normalize, e.AutoResetWrapper), 4)
    seen = [0, 1, 2, 3, 0, 1]
    close([moments(state).count, moments(state).mean], [6, np.mean(seen)])
    close(inside.final.obs[2], (3 - np.mean(seen[:4])) / np.std(seen[:4]))
    close(inside.obs[2], (0 - np.mean(seen[:5])) / np.std(seen[:5]))
    close(inside.unnormalized_obs, [1, 2, 0, 1])
    close(inside.final.unnormalized_obs, [0, 0, 3, 3])
    assert_trees_match(run(stack(Counter(), e.AutoResetWrapper, Normalize), 4)[2], inside)


def test_shared_statistics_have_no_batch_axis_and_serve_final_too():
    actions = script((1, 2), obs=[[4, 8]], end=[[0, 1]])
    _, state, infos = run(Normalize(batch(Script(1.0), 2)), actions)
    seen = [1, 1, 4, 8, 1]
    close([moments(state).count, moments(state).var], [5, np.var(seen)])
    close(infos.obs[0], (np.array([4, 1]) - np.mean(seen)) / np.std(seen))
    close(infos.next_obs[0], (np.array([4, 8]) - np.mean(seen)) / np.std(seen))
    close(moments(run(batch(Normalize(Script(1.0)), 2), actions)[1]).count, [2, 3])


def test_statistics_of_4096_instances_stay_right_past_2_to_the_31_samples():
    env, before = Normalize(batch(Script(), 4096)), 2**31 - 4096 * 100
    values = np.random.default_rng(0).normal(50, 3, (200, 4096)).astype(np.float32)
    state = jax.jit(env.init)(KEY)[0]
    late = e.Moments.empty(()).replace(count=jnp.float32(before), var=jnp.float32(3.25))
    go = jax.jit(lambda state, actions: jax.lax.scan(env.step, state, actions)[0])
    result = moments(go(state.replace(statistics=late), script(values.shape, obs=values)))
    count = before + values.size
    mean = values.sum(dtype=float) / count
    var = (3.25 * before + np.square(values, dtype=float).sum()) / count - mean**2
    np.testing.assert_allclose([result.count, result.mean, result.var], [count, mean, var], 1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_harms_nothing_else(bad):
    env = e.RewardNormalizationWrapper(Normalize(batch(Script(), 2)), 0.5)
    values = [[bad, 3], [1, 2]]
    _, state, infos = run(env, script((2, 2), obs=values, reward=values))
    seen = [0, 0, 3, 1, 2]
    close(infos.obs[1], (np.array([1, 2]) - np.mean(seen)) / np.std(seen))
    close(infos.reward[1], np.array([1, 2]) / np.std([3, 1, 3.5]))
    assert np.isfinite([infos.obs[0, 1], infos.reward[0, 1]]).all()
    assert moments(state).count == 5


def test_a_constant_feature_is_zero_with_a_finite_gradient():
    def total(value):
        actions = script((5, 48)) | {"obs": jnp.full((5, 48), value)}
        first, _, infos = play(Normalize(batch(Script(value), 48)), actions)
        return infos.obs.sum(), (first.obs, infos.obs)

    gradient, observed = jax.jit(jax.grad(total, has_aux=True))(9.81)
    assert np.isfinite(gradient)
    assert not any(np.any(obs) for obs in observed)


def test_a_feature_that_is_on_only_at_the_end_stays_within_the_clip():
    last = np.zeros((3, 64), bool)
    last[2, 0] = True
    infos = run(Normalize(batch(Script(), 64)), script((3, 64), obs=last, end=last))[2]
    assert infos.final.obs[2, 0] == 10


def test_integer_and_boolean_leaves_pass_through():
    parts = {"n": e.Discrete(9), "on": e.Discrete(2, dtype=bool)}
    env = Normalize(Echo(e.PyTreeSpace(parts | {"x": e.Continuous(5, 5, np.float16)})))
    actions = {"n": np.int32([7]), "on": np.array([True]), "x": np.float16([7])}
    _, state, infos = run(env, actions)
    assert_trees_match(infos.obs, actions | {"x": np.float16([1])})
    assert env.observation_space == e.PyTreeSpace(parts | {"x": e.Continuous(-10, 10, np.float16)})
    assert moments(state)["n"] is None


@pytest.mark.parametrize("spec", [(3,), jax.ShapeDtypeStruct((1, 1, 3), np.float32)])
def test_stats_spec_gives_one_mean_for_each_channel(spec):
    images = np.random.default_rng(0).normal([0, 5, 9], 1, (3, 2, 4, 4, 3)).astype(np.float32)
    env = Normalize(batch(Script(images[0, 0]), 2), spec)
    _, state, infos = run(env, script((3, 2), obs=images))
    seen = np.concatenate([images[0, 0], images[0, 0], *images.reshape(6, 4, 4, 3)])
    close(moments(state).mean, seen.mean((0, 1), keepdims=True))
    close(infos.obs[2], (images[2] - seen.mean((0, 1))) / seen.std((0, 1)), 1e-4)


def test_stats_spec_may_differ_by_leaf():
    space = e.PyTreeSpace(dict.fromkeys("ab", e.Continuous.from_shape(0, 1, (2, 3))))
    env = Normalize(Echo(space), {"a": (), "b": None})
    found = moments(jax.eval_shape(env.init, KEY)[0])
    assert (found["a"].mean.shape, found["b"].mean.shape) == ((1, 1), (2, 3))


@pytest.mark.parametrize(
    ("wrapper", "options"),
    [
        (Normalize, {"stats_spec": (2,)}),
        (Normalize, {"stats_spec": {"image": (1,)}}),
        (Normalize, {"clip": 0.0}),
        (Normalize, {"clip": np.nan}),
        (e.RewardNormalizationWrapper, {"gamma": 1.5}),
        (e.RewardNormalizationWrapper, {"gamma": np.nan}),
    ],
)
def test_a_bad_setting_is_refused_by_name(wrapper, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        wrapper(Script(np.zeros(3)), **options)


def test_the_discounted_return_starts_anew_with_each_episode():
    env = e.RewardNormalizationWrapper(e.AutoResetWrapper(Counter()), 0.9, clip=None)
    _, state, infos = run(env, 4)
    returns = [1, 1.9, 2.71, 1]
    close(infos.reward[1:], [1 / np.std(returns[:n]) for n in (2, 3, 4)])
    close(infos.unnormalized_reward, [1] * 4)
    close(e.find_state(state, e.RewardNormalizationState).statistics.mean, np.mean(returns))


def normalized(env):
    return e.RewardNormalizationWrapper(Normalize(env), 0.9)


def varied(start):
    envs = jax.vmap(lambda x: normalized(Counter(start=x)))(jnp.full(2, start))
    return e.VmapEnvsWrapper(envs, 2)


@pytest.mark.parametrize(
    ("training", "evaluation"),
    [
        (lambda: normalized(e.VmapWrapper(Counter(), 4)), lambda: normalized(Counter(start=1.0))),
        (lambda: normalized(Counter()), lambda: normalized(batch(Counter(start=1.0), 3))),
        (lambda: varied(0.0), lambda: batch(normalized(Counter(start=1.0)), 3)),
        (lambda: normalized(Counter()), lambda: varied(1.0)),
    ],
    ids=["shared to one", "one to shared", "per instance to per instance", "one to varied"],
)
def test_frozen_statistics_apply_from_the_first_observation_and_never_change(training, evaluation):
    env = e.freeze(evaluation(), run(training(), 2)[1])
    first, state, infos = run(env, 2)
    close(first.obs, np.zeros(env.batch_shape))
    close(infos.obs[1], np.full(env.batch_shape, 2 / np.std([0, 1, 2])))
    close(infos.reward, np.full((2, *env.batch_shape), 1 / np.std([1, 1.9])))
    np.testing.assert_allclose(moments(state).mean, 1)


def test_freeze_refuses_statistics_of_another_stack():
    trained = jax.jit(Normalize(Script(np.zeros(3))).init)(KEY)[0]
    with pytest.raises(ValueError, match="no normaliser"):
        e.freeze(Counter(), trained)
    with pytest.raises(ValueError, match="needs 1 of RewardNormalizationState"):
        e.freeze(normalized(Counter()), trained)
    for other in (Script(np.zeros(4)), e.ObserveHistoryWrapper(Script(np.zeros(3)))):
        with pytest.raises(ValueError, match="do not fit"):
            e.freeze(Normalize(other), trained)


class CentreRewards(e.NormalizationWrapper):
    def init_statistics(self, info):
        return e.Moments.empty(())

    def measure(self, state, info, first):
        return None if first else info.reward

    def normalize(self, statistics, info):
        return info.update(reward=info.reward - statistics.mean)


def test_a_users_normaliser_is_shared_frozen_and_ordered_like_the_others():
    actions = script((2, 2), reward=[[1, 3], [5, 7]], end=[[1, 0], [0, 0]])
    _, state, infos = run(CentreRewards(batch(Script(), 2)), actions)
    close(infos.reward, [[-1, 1], [1, 3]])
    close(run(batch(CentreRewards(Script()), 2), actions)[2].reward, [[0, 0], [2, 2]])
    close(run(e.freeze(CentreRewards(Counter()), state), 2)[2].reward, [-3, -3])
    with pytest.raises(ValueError, match=r"CentreRewards\(AutoResetWrapper\(VmapWrapper"):
        e.AutoResetWrapper(CentreRewards(e.VmapWrapper(Script(), 2)))


def test_an_agent_that_is_out_does_not_count():
    env = e.VmapWrapper(e.AutoResetWrapper(Hunt()), 2)
    state = run(e.RewardNormalizationWrapper(e.ObservationNormalizationWrapper(env)), 3)[1]
    seen = state.inner_state.statistics
    # The hare is in at the start, on step 1 and at the next start.
    assert (seen["wolf"]["scent"].count[0], seen["hare"].count[0]) == (2 * 5, 2 * 3)
    assert (state.statistics["wolf"].count, state.statistics["hare"].count) == (2 * 3, 2 * 1)


@pytest.mark.parametrize("shared", [True, False])
def test_a_state_of_several_seeds_is_not_frozen(shared):
    one = e.ObservationNormalizationWrapper(Counter())
    env = (
        e.ObservationNormalizationWrapper(e.VmapWrapper(Counter(), 4))
        if shared
        else e.VmapWrapper(one, 4)
    )
    state = jax.vmap(env.init)(jax.random.split(KEY, 3))[0]
    with pytest.raises(ValueError, match="several seeds"):
        e.freeze(one, state)
    assert jax.vmap(lambda state: e.freeze(one, state).frozen.count)(state).tolist() == [4] * 3


def test_leaves_of_one_shape_share_a_trace():
    def size(leaves):
        env = Echo(e.PyTreeSpace([e.Continuous(0.0, 1.0)] * leaves))
        env = e.ObservationNormalizationWrapper(e.VmapWrapper(env, 2))
        state = jax.eval_shape(env.init, KEY)[0]
        return jax.jit(env.step).lower(state, env.action_space.template).as_text().count("\n")

    assert size(12) - size(2) < 10 * 6
