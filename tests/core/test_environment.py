import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold import Continuous, Discrete, Info, PyTreeSpace
from tests.toys import Counter, Echo, Walk, assert_trees_match

KEY = functools.partial(jax.random.key, 0)


@pytest.mark.parametrize("env", [Counter(), Walk(), enfold.VmapWrapper(Walk(), 2)], ids=repr)
def test_legacy_keys_work_and_swapped_arguments_are_named(env):
    state, info = env.init(KEY())
    assert_trees_match(env.init(jax.random.PRNGKey(0))[1], info)
    assert_trees_match(env.reset(jax.random.PRNGKey(0), state)[1], info)
    with pytest.raises(TypeError, match=r"swapped: write reset\(key, state\)"):
        env.reset(state, KEY())
    with pytest.raises(TypeError, match=r"jax\.random\.key\(seed\)"):
        env.init(0)


def test_actions_take_the_dtype_of_the_space_and_never_wrap():
    assert Echo(Continuous(-1, 1)).step(None, 1)[1].obs.dtype == jnp.float32
    obs = Echo(Discrete.from_shape(256, (2,), dtype=np.uint8)).step(None, [-1, 300])[1].obs
    assert (obs.dtype, obs.tolist()) == (np.uint8, [0, 255])


@pytest.mark.parametrize(
    ("space", "action", "message"),
    [
        (Discrete(2), 0.5, "discrete"),
        (Discrete(2), None, "must be an array"),
        (Discrete(2), [0, 1], r"shape \(2,\), but the action space has shape \(\)"),
        (PyTreeSpace({"a": Discrete(2)}), {"b": 0}, "structure of the action space"),
        (PyTreeSpace({"a": Discrete(2)}), {"a": [0]}, r"action\['a'\] has shape"),
    ],
)
def test_a_wrong_action_is_named(space, action, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Echo(space).step(None, action)


def test_members_may_be_fields_or_cached_properties():
    class Named(Counter):
        id: str = enfold.static_field(default="mine")

        @functools.cached_property
        def action_space(self):
            return Discrete(self.length)

    env = Named(length=4)
    assert enfold.AutoResetWrapper(env).id == "mine/AutoResetWrapper"
    assert (env.action_space.n, env.replace(length=5).action_space.n) == (4, 5)


def test_a_missing_member_or_a_wrong_result_is_named():
    class Unfinished(enfold.Environment):
        def init(self, key):
            return Info(0.0, 0, False)

    with pytest.raises(NotImplementedError, match="Unfinished must define step"):
        Unfinished().step(None, 0)
    with pytest.raises(TypeError, match=r"Unfinished.init must return \(state, Info\)"):
        enfold.AutoResetWrapper(Unfinished()).init(KEY())
