"""The shared logic, on a small suite that has each of the real suites' habits."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold
from enfold._base.extras import needs_package
from enfold.adapters._shared.base import SuiteAdapter
from enfold.adapters._shared.spaces import box, fit_space
from tests.adapters import contract


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Params:
    size: int = 2
    stride: float = 0.5
    end: float = 10.0


class Drift:
    """Starts with an integer that its step makes a float, and writes into its input."""

    __hash__ = None

    def __init__(self, noise=0.0):
        self.noise = noise
        self.shift = lambda key: noise * jax.random.uniform(key) if noise else 0


class DriftAdapter(SuiteAdapter):
    max_steps: int | None = 4

    static_params = ("size",)
    action_space = enfold.Discrete(2)

    def suite_reset(self, key):
        return {"x": 0, "lag": 0}, enfold.Info(jnp.zeros(self.env_params.size, int), 7, False)

    def suite_step(self, key, state, action):
        state["lag"] = state["x"]
        state["x"] = state["x"] + self.env_params.stride + self.suite_env.shift(key)
        obs = jnp.full(self.env_params.size, state["x"])
        return state, enfold.Info(
            obs, 1, state["x"] >= self.env_params.end, suite={"x": state["x"]}
        )


def drift(noise=0.0, max_steps=4, **params):
    return DriftAdapter(Drift(noise), Params(**params), max_steps)


def test_contract():
    env = drift(noise=0.1)
    contract.check_types(env)
    first, _, _, infos = contract.play(pickle.loads(pickle.dumps(env)), 20)
    contract.check_values(env, first, infos)


def test_an_integer_start_does_not_round_later_floats():
    states = contract.play(drift(), 3)[1]
    assert states.suite_state["x"].tolist() == [0.5, 1.0, 1.5]
    assert states.suite_state["lag"].tolist() == [0.0, 0.5, 1.0]


@pytest.mark.parametrize(("end", "flags"), [(10.0, (False, True)), (2.0, (True, False))])
def test_the_last_allowed_step_has_one_flag(end, flags):
    infos = contract.play(drift(end=end), 4)[3]
    assert infos.done.tolist() == [False, False, False, True]
    assert (infos.terminated[3], infos.truncated[3]) == flags


def test_the_state_holds_only_what_is_needed():
    state = drift(max_steps=None).init(jax.random.key(0))[0]
    assert (state.key, state.steps) == (None, None)


def test_every_step_and_episode_draws_anew():
    env = enfold.VmapWrapper(enfold.AutoResetWrapper(drift(noise=1.0, stride=0.0)), 2)
    x = np.asarray(contract.play(env, 8)[3].suite["x"]).reshape(2, 4, 2)
    draws = np.diff(x, axis=1, prepend=0)
    assert len(np.unique(draws.round(5))) == 16


def test_a_step_leaves_its_input_alone():
    env = drift()
    state = env.init(jax.random.key(0))[0]
    env.step(state, 0)
    assert state.suite_state["x"] == 0


def test_numbers_are_leaves_and_sizes_are_static():
    assert jax.tree.leaves(drift(size=3)) == [0.5, 10.0, 4]

    def first_obs(env):
        return env.step(env.init(jax.random.key(0))[0], 0)[1].obs

    assert jax.jit(first_obs)(drift(size=3)).tolist() == [0.5] * 3
    assert jax.grad(lambda stride: first_obs(drift(stride=stride)).sum())(0.5) == 2


def test_another_suite_object_is_another_compilation():
    env = drift()
    other = env.replace(suite_env=Drift(noise=1.0))
    assert other != env
    assert other.suite_env.noise == 1.0
    assert contract.play(other, 3)[3].obs[0, 0] != contract.play(env, 3)[3].obs[0, 0]


def test_a_suite_that_fails_with_x64_runs_in_32_bits():
    class Picky(DriftAdapter):
        def suite_step(self, key, state, action):
            jax.lax.select(action == 0, jnp.zeros((), jnp.float32), jnp.zeros(()))
            return super().suite_step(key, state, action)

    with jax.enable_x64():
        wide, narrow = (
            contract.play(enfold.VmapWrapper(enfold.AutoResetWrapper(env), 2), 5)[3]
            for env in (drift(), Picky(Drift(), Params()))
        )
    assert (wide.obs.dtype, narrow.obs.dtype) == (np.float64, np.float32)
    assert narrow.reward.dtype == np.float64
    contract.assert_close(narrow, wide)


def test_a_state_of_the_suite_is_refused():
    with pytest.raises(TypeError, match=r"state\.replace\(suite_state="):
        drift().step({"x": 0, "lag": 0}, 0)


def test_a_field_that_only_the_step_has_is_named():
    class Grows(DriftAdapter):
        def suite_step(self, key, state, action):
            return super().suite_step(key, {**state, "late": 0}, action)

    with pytest.raises(TypeError, match=r"disagree on state.'late'"):
        Grows(Drift(), Params()).init(jax.random.key(0))


def test_a_suite_that_may_change_is_traced_once_in_one_jit():
    traces = []

    class Counting(DriftAdapter):
        def suite_reset(self, key):
            traces.append(key)
            return super().suite_reset(key)

    env = enfold.AutoResetWrapper(enfold.FlattenObservationWrapper(Counting(Drift(), Params())))
    for _ in range(2):
        traces.clear()
        jax.eval_shape(lambda key: env.step(env.init(key)[0], 0), jax.random.key(0))
        assert len(traces) == 1


def test_a_suites_object_may_hold_a_traced_value():
    def first(noise):
        env = drift(noise=0.0, stride=0.0)
        env.suite_env.shift = lambda key: noise
        return env.step(env.init(jax.random.key(0))[0], 0)[1].obs[0]

    assert jax.jit(jax.vmap(first))(jnp.array([1.0, 2.0])).tolist() == [1, 2]


def test_the_state_with_no_wrapper_is_its_own_unwrapped():
    state = drift().init(jax.random.key(0))[0]
    assert state.unwrapped is state


def test_spaces_follow_what_is_emitted():
    assert box(-np.inf, np.inf, (), np.uint8) == enfold.Discrete(256, dtype=np.uint8)
    declared = enfold.Discrete.from_shape(2, (3,))
    fitted = fit_space(declared, jax.ShapeDtypeStruct((4,), np.float32))
    assert fitted == enfold.Continuous.from_shape(0, 1, (4,), np.float32)


def test_a_missing_package_is_named():
    with pytest.raises(ImportError, match="pip install paint"), needs_package("Drawing", "paint"):
        raise ModuleNotFoundError(name="paint")
