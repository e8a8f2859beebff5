import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from tests.toys import Counter, Echo, Walk
from tests.wrappers.helpers import KEY, Hunt, close, run, stack

COUNTED = e.EpisodeStatisticsWrapper, e.AutoResetWrapper


def keep_result(info, action, result):
    return result


def test_each_episode_counts_once_however_long_the_next_one_lasts():
    envs = jax.vmap(lambda length: stack(Counter(length), *COUNTED))(jnp.array([1, 5]))
    rollout = e.rollout(e.VmapEnvsWrapper(envs, 2), None, KEY, 7, keep=keep_result)
    summary = jax.jit(e.summarize_episodes)(rollout)
    assert summary == {"count": 8, "mean_return": 1.5, "mean_length": 1.5}
    none = e.summarize_episodes(jax.tree.map(lambda x: x[:4, 1], rollout.steps), prefix="train/")
    assert none["train/count"] == 0
    assert np.isnan(none["train/mean_return"])


def test_each_agent_has_a_mean_return():
    summary = e.summarize_episodes(run(stack(Hunt(), *COUNTED), 7)[2])
    assert (summary["mean_return/wolf"], summary["mean_return/hare"]) == (60, 1)
    assert summary["mean_return"] == 30.5
    group = stack(e.create("enfold::Rendezvous-v0", max_steps=2), *COUNTED, e.StackAgentsWrapper)
    infos = run(group, 2)[2]
    close(e.summarize_episodes(infos)["mean_return/2"], infos.reward[:, 2].sum())


def test_what_would_give_a_wrong_summary_is_refused():
    with pytest.raises(TypeError, match="keep=lambda"):
        e.summarize_episodes(e.rollout(Counter(), None, KEY, 1))
    with pytest.raises(ValueError, match="EpisodeStatisticsWrapper"):
        e.summarize_episodes(Counter().init(KEY)[1])
    with pytest.raises(ValueError, match="count again"):
        e.summarize_episodes(e.EpisodeStatisticsWrapper(Counter()).init(KEY)[1])


@pytest.mark.parametrize("wrappers", [(), (e.AutoResetWrapper, (e.VmapWrapper, 2))])
def test_evaluate_keeps_something_of_each_last_info(wrappers):
    def keep(info):
        return {"success": info.success, "steps": jnp.floor(info.obs[0])}

    result = e.evaluate(
        stack(Walk(), (e.TruncationWrapper, 2), *wrappers), None, KEY, 15, keep=keep
    )
    close(result.kept["success"], ~result.truncated)
    close(result.kept["steps"], result.lengths)
    assert 0 < result.truncated.sum() < 15


def test_a_policys_extras_are_stored():
    def policy(key, info):
        return 0, {"value": 2 * info.obs}

    def recurrent(carry, key, info):
        return carry + 1, 0, carry

    close(e.rollout(Counter(), policy, KEY, 3).steps.extras["value"], [0, 2, 4])
    kept = e.rollout(Counter(), recurrent, KEY, 3, carry=5, keep=lambda i, a, r, extras: extras)
    close(kept.steps, [5, 6, 7])
    close(e.rollout(Counter(), policy, KEY, 2, keep=keep_result).steps.obs, [1, 2])
    close(e.evaluate(Counter(), policy, KEY, 1).returns, [3])


def test_an_action_that_is_a_pair_is_not_taken_for_extras():
    env = Echo(e.PyTreeSpace((e.Discrete(3), e.Discrete(3))))
    assert type(e.rollout(env, lambda key, info: (1, 2), KEY, 1).steps) is e.Transition
    steps = e.rollout(env, lambda key, info: ((1, 2), 0.5), KEY, 1).steps
    assert (steps.next_obs, steps.extras) == ((1, 2), 0.5)
