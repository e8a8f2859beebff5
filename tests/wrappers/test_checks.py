import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from tests.wrappers.helpers import KEY, Hunt, run, stack

RESET, BATCH = e.AutoResetWrapper, (e.VmapWrapper, 3)
ORDERS = [
    (e.CheckWrapper, RESET, BATCH),
    (RESET, BATCH, e.CheckWrapper),
    (RESET, BATCH, e.RewardNormalizationWrapper, e.CheckWrapper),
]


class Fragile(e.Environment):
    """Action 1 spoils the observation, 2 the state, 3 is forbidden, and 4 ends the episode."""

    start: float = 0.0

    observation_space = e.PyTreeSpace({"x": e.Continuous.from_shape(-9, 9, (2,))})
    action_space = e.Discrete(5)

    def init(self, key):
        return self.report(jnp.float32(self.start), 0)

    def step(self, state, action):
        return self.report(jnp.where(action == 2, jnp.inf, state["hidden"]), action)

    def report(self, hidden, action):
        obs = {"x": jnp.array([0.0, jnp.where(action == 1, jnp.nan, 0.0)])}
        return {"hidden": hidden}, e.Info(obs, 0, action == 4, action_mask=jnp.arange(5) != 3)


def fails(message, fn, *args):
    with pytest.raises(Exception, match=message):
        jax.block_until_ready(fn(*args))


@pytest.mark.parametrize("order", ORDERS)
def test_the_first_fault_is_named_with_its_instance_and_step(order):
    env = stack(Fragile(), *order)
    play = jax.jit(lambda actions: jax.lax.scan(env.step, env.init(KEY)[0], actions)[1].done)
    actions = np.zeros((5, 3), np.int32)
    actions[0] = 4
    assert play(actions).sum() == 3
    actions[4, 0] = 1
    for action, fault in [
        (1, r"info.obs\['x'\] is not finite"),
        (2, r"state\['hidden'\] is not finite"),
        (3, "action is forbidden by the mask"),
        (7, "action is outside the action space"),
    ]:
        actions[3, 2] = action
        fails(f"{fault} in instance 2, on step 3 of its episode", play, actions)


def test_a_users_own_vmap_and_a_bad_start_are_covered():
    def start(value):
        return e.CheckWrapper(Fragile(value)).init(KEY)

    values = jnp.array([[0, 0], [jnp.nan, 0]])
    fails(r"in instance \(1, 0\), at the start", jax.jit(jax.vmap(jax.vmap(start))), values)
    state = stack(Fragile(), *ORDERS[0]).init(KEY)[0]
    step = jax.jit(stack(Fragile(np.nan), *ORDERS[0]).step)
    state = step(state, jnp.array([0, 4, 0]))[0]
    fails("in instance 1, at the start", step, state, jnp.zeros(3, int))


@pytest.mark.parametrize("view", [(), (e.StackAgentsWrapper,), (e.CurrentPlayerWrapper,)])
def test_only_the_movers_action_counts(view):
    env = stack(e.create("enfold::TicTacToe-v0"), *view, e.CheckWrapper)
    legal = e.rollout(RESET(env), None, KEY, 12).steps
    assert legal.terminated.any()
    fails("forbidden by the mask, on step 2", run, env, 2)


def test_an_agent_that_is_out_may_do_anything():
    actions = {"wolf": np.tile([0, 1], (3, 1)), "hare": np.array([[0] * 3, [0] * 3, [5] * 3], "f4")}
    assert run(e.CheckWrapper(Hunt()), actions)[2].done[-1]
    actions["hare"][1] = 5
    fails(r"action\['hare'\] is outside", run, e.CheckWrapper(Hunt()), actions)


def test_gradients_pass_through():
    def reward(wrap, action):
        env = wrap(e.create("enfold::Pendulum-v1"))
        return env.step(env.init(KEY)[0], action)[1].reward

    slopes = [
        jax.jit(jax.grad(reward, 1), static_argnums=0)(w, jnp.ones(1))
        for w in (e.CheckWrapper, e.Wrapper)
    ]
    assert slopes[0] == slopes[1] != 0
