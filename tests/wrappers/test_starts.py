import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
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
