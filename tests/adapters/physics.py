"""What the tests of brax and MuJoCo Playground share."""

import jax

from enfold._base.arrays import fix_dtypes
from tests.adapters.contract import assert_close, at, episode_length


def compare_with_suite(suite, played):
    """Step `suite`, inside brax's EpisodeWrapper, beside a rollout. Returns the last Info."""
    first, _, actions, infos = played
    step, state = jax.jit(suite.step), jax.jit(suite.reset)(jax.random.key(0))
    assert_close(first.obs, state.obs)
    for t in range(episode_length(infos)):
        action, info = at((actions, infos), t)
        state = step(fix_dtypes(state), action)
        assert_close((info.obs, info.reward), (state.obs, state.reward), 1e-4)
        assert_close(info.suite, state.metrics, 1e-4)
        assert (info.done, info.truncated) == (state.done, state.info["truncation"])
    return info
