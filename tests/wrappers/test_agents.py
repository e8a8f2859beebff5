import jax
import jax.numpy as jnp
import numpy as np
import pytest

import enfold as e
from tests.toys import Counter, assert_trees_match
from tests.wrappers.helpers import KEY, Hunt, close, run, stack

GAME = e.create("enfold::TicTacToe-v0")
GROUP = e.create("enfold::Rendezvous-v0", {"num_agents": 2}, max_steps=2)


def test_unlike_agents_are_each_wrapped_by_their_own_spaces():
    env = stack(
        Hunt(),
        e.AutoResetWrapper,
        (e.VmapWrapper, 2),
        e.ClipActionWrapper,
        e.FlattenActionWrapper,
        e.EpisodeStatisticsWrapper,
        e.FlattenObservationWrapper,
        (e.FrameStackWrapper, 2),
    )
    assert env.observation_space.shape == {"wolf": (2, 2, 3), "hare": (2, 2, 3)}
    actions = {"wolf": np.full((4, 2, 2), 9, np.int32), "hare": np.full((4, 2, 3), 5, np.float32)}
    infos = jax.tree.map(lambda x: x[:, 0], run(env, actions)[2])
    close(infos.obs["wolf"][1], [[1, 2, 1], [1, 2, 2]])
    close(infos.obs["hare"][2:], [[[0] * 3] * 2, [[0] * 3, [1] * 3]])
    close(infos.stats.reward["wolf"], [10, 30, 60, 10])
    close(infos.stats.reward["hare"], [1, 1, 1, 1])
    close(infos.alive["hare"], [1, 0, 1, 1])
    close(infos.final.alive["hare"], [0, 0, 0, 0])
    close(infos.global_obs, [1, 2, 0, 1])
    close(infos.action_mask["wolf"][0], [[1, 1, 0], [0, 1, 1]])
    assert infos.action_mask["hare"] is None


def test_statistics_are_per_agent():
    env = stack(
        Hunt(),
        (e.VmapWrapper, 2),
        (e.ObservationNormalizationWrapper, {"wolf": None, "hare": ()}),
        (e.RewardNormalizationWrapper, 0.0),
    )
    state = run(env, 3)[1]
    returns = e.find_state(state, e.RewardNormalizationState).statistics
    close([returns["wolf"].mean, returns["hare"].mean], [20, 1])
    seen = e.find_state(state, e.ObservationNormalizationState).statistics
    close(seen["wolf"]["scent"].count, [8, 8])
    close(seen["hare"].count, [12])  # The hare is out from step 2.


def test_a_setting_may_differ_by_agent():
    env = e.ScaleActionWrapper(GROUP, {"agent_0": 2, "agent_1": [3, 4]})
    close(env.action_space["agent_0"].high, [2, 2])
    close(env.action_space["agent_1"].high, [3, 4])


def test_a_mask_that_only_one_agent_has_survives_a_mapped_action():
    inner = Hunt()
    for agents in (inner.agents, inner.agents[::-1]):
        env = type("Ordered", (Hunt,), {"agents": agents})()
        env = e.MapActionWrapper(env, lambda x: x, inner.action_space, mask_fn=jnp.logical_not)
        masks = env.init(KEY)[1].action_mask
        close(masks["wolf"], [[0, 0, 1], [1, 0, 0]])
        assert masks["hare"] is None


def note(obs, info):
    return obs, info.update(place=obs[:2])


def read_note(reward, info):
    return reward + info.place[0], info


def test_wrappers_give_equal_results_on_either_side_of_stacked_agents():
    values = (
        (e.MapObservationWrapper, note, GROUP.observation_space["agent_0"], True),
        (e.MapRewardWrapper, read_note, True),
        e.EpisodeStatisticsWrapper,
        (e.RescaleActionWrapper, 0, {"agent_0": 1, "agent_1": 2}),
        e.ObservationNormalizationWrapper,
    )
    batch = stack(GROUP, e.AutoResetWrapper, (e.VmapWrapper, 3))
    outside = stack(batch, *values, e.StackAgentsWrapper)
    inside = stack(batch, e.StackAgentsWrapper, *values)
    assert inside.action_space == outside.action_space
    assert inside.observation_space == outside.observation_space
    actions = np.random.default_rng(0).random((3, 3, 2, 2), np.float32)
    infos = run(inside, actions)[2]
    assert infos.reward.shape == infos.alive.shape == infos.stats.reward.shape == (3, 3, 2)
    assert infos.terminated.shape == (3, 3)
    assert_trees_match(infos, run(outside, actions)[2], 1e-4)


def test_the_axis_follows_the_order_of_agents_and_padded_agents_stack():
    def pad(obs):
        return jnp.concatenate([jnp.ravel(x).astype(float) for x in jax.tree.leaves(obs)])

    def choose(info):
        return info.without("action_mask")

    class SameActions(Hunt):
        action_space = e.PyTreeSpace(dict.fromkeys(Hunt.agents, e.Discrete(2)))

        def step(self, state, action):
            return self.report(state + 1, jnp.full(2, action["wolf"]), jnp.zeros(3, jnp.float32))

    env = stack(
        SameActions(),
        (e.MapInfoWrapper, choose),
        e.ObservationNormalizationWrapper,
        (e.MapObservationWrapper, pad, e.Continuous.from_shape(-10, 10, (3,))),
        e.StackAgentsWrapper,
    )
    infos = run(env, np.int32([[1, 0], [1, 0]]))[2]
    close(infos.reward, [[10, 1], [20, 0]])
    close(infos.alive, [[1, 1], [1, 0]])
    close(infos.unnormalized_obs["wolf"]["scent"], [[1, 1], [1, 1]])


@pytest.mark.parametrize("position", [0, 3])
def test_the_current_player_sees_its_own_view_and_the_last_mover_is_paid(position):
    wrappers = [e.AutoResetWrapper, (e.VmapWrapper, 1), e.FlattenObservationWrapper]
    wrappers.insert(position, e.CurrentPlayerWrapper)
    env = stack(GAME, e.EpisodeStatisticsWrapper, *wrappers)
    assert (env.agents, env.turn_based, env.action_space.shape) == ((), False, (1,))
    moves = np.int32([0, 3, 1, 4, 2, 4, 4])  # X wins; then O plays a taken cell
    infos = jax.tree.map(lambda x: x[:, 0], run(env, moves[:, None])[2])
    close(infos.player, [1, 0, 1, 0, 0, 1, 0])
    close(infos.reward, [0, 0, 0, 0, 1, 0, -1])
    close(infos.rewards[[4, 6]], [[1, -1], [1, -1]])
    close(infos.final.player[4], 1)
    close(infos.obs[0].reshape(9, 2)[0], [0, 1])
    close(infos.obs[1].reshape(9, 2)[0], [1, 0])
    close(infos.action_mask[1], [0, 1, 1, 0, 1, 1, 1, 1, 1])
    assert infos.action_mask[4].all()
    close(infos.stats.length, [1, 2, 3, 4, 5, 1, 2])


class Smooth(e.Wrapper):
    def on_start(self, state, info):
        return info.obs, info

    def on_step(self, before, action, info):
        return info.obs, info.update(obs=before | info.obs)


class Held(e.WrappedState):
    reward: jax.Array


class PaysLate(e.Wrapper):
    def init(self, key):
        state, info = self.env.init(key)
        return Held(state, info.reward), info

    def step(self, state, action):
        inner, info = self.env.step(state.inner_state, action)
        return Held(inner, info.reward), info.update(reward=state.reward)


class FinesIllegalMoves(e.Wrapper):
    def on_start(self, state, info):
        return info.action_mask, info

    def on_step(self, mask, action, info):
        return info.action_mask, info.update(reward=info.reward - 1 + mask[action])


MOVER = e.CurrentPlayerWrapper(GAME)
MOVERS = [MOVER, stack(MOVER, e.AutoResetWrapper, (e.VmapWrapper, 2)), e.MultiTaskWrapper([MOVER])]


@pytest.mark.parametrize(
    "wrapper",
    [
        (e.FrameStackWrapper, 2),
        (e.ObservationDelayWrapper, 2),
        (e.ActionDelayWrapper, 3),
        (e.StickyActionWrapper, 0.5),
        e.ObserveHistoryWrapper,
        e.EpisodeStatisticsWrapper,
        e.RewardNormalizationWrapper,
        Smooth,
        PaysLate,
    ],
)
def test_no_wrapper_carries_one_players_turn_into_anothers(wrapper):
    for env in [x for x in MOVERS if not (wrapper is PaysLate and x.batch_shape)]:
        with pytest.raises(ValueError, match=r"Write CurrentPlayerWrapper\(\w+\(env\)\)"):
            stack(env, wrapper)


def test_wrappers_that_keep_the_players_apart_may_wrap_the_mover():
    env = stack(
        MOVER,
        FinesIllegalMoves,
        e.CheckWrapper,
        (e.TruncationWrapper, 3),
        e.ContinuousObservationWrapper,
        e.ObservationNormalizationWrapper,
        (e.ObservationNoiseWrapper, 0.1),
    )
    close(run(env, np.int32([0, 1, 2]))[2].truncated, [0, 0, 1])


def test_a_player_is_not_shown_the_others_action_as_its_own():
    env = stack(GAME, e.ObserveHistoryWrapper, e.CurrentPlayerWrapper)
    close(run(env, np.int32([5, 7]))[2].obs["prev_action"], [0, 0])


@pytest.mark.parametrize(
    ("env", "wrapper", "message"),
    [
        (Counter(), e.StackAgentsWrapper, "multi-agent"),
        (Hunt(), e.StackAgentsWrapper, "agents that are alike"),
        (GROUP, e.CurrentPlayerWrapper, "turn-based"),
        (e.StackAgentsWrapper(GAME), e.CurrentPlayerWrapper, "Use one view"),
        (GAME, (e.ActionRepeatWrapper, 2), "turn-based"),
        (e.CurrentPlayerWrapper(GAME), (e.ActionRepeatWrapper, 2), "turn-based"),
    ],
)
def test_a_view_or_repeat_that_does_not_fit_the_game_is_refused(env, wrapper, message):
    with pytest.raises(ValueError, match=message):
        stack(env, wrapper)


def test_the_cost_of_a_space_does_not_grow_as_a_power_of_the_agents():
    reads = []

    class Watched(type(GROUP)):
        @property
        def observation_space(self):
            reads.append(1)
            return super().observation_space

    env = stack(Watched(num_agents=8), *[e.ClipObservationWrapper] * 4)
    reads.clear()
    assert len(env.observation_space.tree) == 8
    assert len(reads) == 1


class Fading(e.Wrapper):
    """Observes a trace of the observations since the first step."""

    def on_start(self, state, info):
        return jnp.zeros_like(info.obs), info

    def on_step(self, trace, action, info):
        return trace | info.obs, info.update(obs=trace | info.obs)


class PaysMuchLater(e.Wrapper):
    def on_start(self, state, info):
        return (jnp.zeros_like(info.reward),) * 5, info

    def on_step(self, due, action, info):
        return (*due[1:], info.reward), info.update(reward=due[0])


@pytest.mark.parametrize("wrapper", [Fading, PaysMuchLater])
def test_a_turn_is_not_carried_over_however_late_it_is_stored_or_shown(wrapper):
    with pytest.raises(ValueError, match="carry one player's turn"):
        wrapper(MOVER)


class AgainstFirstCell(e.Wrapper):
    """The opponent takes the first empty cell."""

    def step(self, state, action):
        state, info = self.env.step(state, action)
        state, info = self.env.step(state, jnp.argmax(info.action_mask))
        return state, info.update(reward=info.rewards[0])


def test_a_wrapper_that_plays_the_opponent_leaves_one_player():
    with pytest.raises(ValueError, match="set plays_opponents = True"):
        e.EpisodeStatisticsWrapper(AgainstFirstCell(MOVER))
    declared = type("Declared", (AgainstFirstCell,), {"plays_opponents": True})
    env = stack(MOVER, declared, (e.FrameStackWrapper, 2), e.EpisodeStatisticsWrapper)
    close(run(env, np.int32([3, 4, 8]))[2].stats.reward, [0, 0, -1])
