import jax
import pytest

from tests.stored import FOLDERS, cases, unpickle


@pytest.mark.parametrize("release", FOLDERS)
@pytest.mark.parametrize("suite", cases.SUITES)
def test_an_adapter_that_a_release_pickled_steps_its_state(suite, release):
    env, state, info = unpickle(suite, release)
    assert env.id == cases.SUITES[suite]
    assert env.observation_space.contains(info.obs)
    stepped = jax.eval_shape(env.step, state, env.action_space.template)
    assert stepped == jax.eval_shape(lambda: (state, info))
