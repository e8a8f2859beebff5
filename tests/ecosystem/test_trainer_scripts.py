"""What the scripts of PureJaxRL, JaxMARL, Stoix and Mava read of an environment."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
import pytest
from jaxmarl.wrappers import baselines
from jumanji import specs

import enfold
from enfold import Continuous
from enfold.bridges.gymnax import to_gymnax
from enfold.bridges.jaxmarl import to_jaxmarl
from enfold.bridges.mava import to_mava
from enfold.bridges.stoa import to_stoix
from enfold.envs import Maze, Pendulum, Rendezvous, TicTacToe
from tests.toys import Echo

KEY = jax.random.PRNGKey(0)
KEYS = jax.random.split(KEY, 4)


def test_purejaxrl_gives_no_parameters_and_stores_no_observation_in_the_info():
    env = to_gymnax(Maze(size=5, max_steps=1), legacy=True)
    assert (env.action_space(None).n, env.observation_space(None).shape) == (4, (5, 5, 3))
    obs, state = jax.vmap(env.reset, (0, None))(KEYS, None)
    actions = jax.vmap(env.action_space().sample)(KEYS)
    after, _, _, done, info = jax.vmap(env.step, (0, 0, 0, None))(KEYS, state, actions, None)
    assert done.all()
    assert after.shape == obs.shape
    assert obs.shape not in [x.shape for x in jax.tree.leaves(info)]


def test_jaxmarls_ippo_sends_each_choice_as_a_vector_of_one():
    env = to_jaxmarl(TicTacToe())
    state = env.reset(KEY)[1]
    state = env.step(KEY, state, dict.fromkeys(env.agents, jnp.array([4])))[1]
    assert np.flatnonzero(~env.get_legal_moves(state)["player_1"]).tolist() == [4]
    with pytest.raises(ValueError, match=r"has shape \(2,\)"):
        env.step(KEY, state, dict.fromkeys(env.agents, jnp.array([4, 5])))


def test_jaxmarls_hanabi_baselines_take_a_shape_as_a_length():
    flat = enfold.FlattenObservationWrapper(TicTacToe())
    (length,) = to_jaxmarl(flat).observation_space("player_0").shape
    assert to_jaxmarl(flat, integer_shapes=True).observation_space("player_1").shape == length
    with pytest.raises(ValueError, match="FlattenObservationWrapper"):
        to_jaxmarl(TicTacToe(), integer_shapes=True)


def test_jaxmarls_mappo_reads_the_sizes_of_the_world_and_the_team():
    env = baselines.SMAXLogWrapper(to_jaxmarl(Rendezvous(num_agents=4)))
    assert (env.state_size, env.num_allies) == (8, 4)
    with pytest.raises(AttributeError, match=r"no info\.global_obs"):
        _ = to_jaxmarl(Pendulum()).state_size


def test_jaxmarls_overcooked_baselines_add_the_shaped_reward():
    def step(**options):
        env = to_jaxmarl(enfold.adapt(jaxmarl.make("overcooked")), **options)
        assert (env.name, env.action_space().n) == ("Overcooked", 6)
        actions = dict.fromkeys(env.agents, 0)
        return jax.eval_shape(lambda: env.step(KEY, env.reset(KEY)[1], actions))

    _, _, rewards, _, info = step(extras=["shaped_reward"])
    assert jax.tree.map(jnp.shape, info["shaped_reward"]) == jax.tree.map(jnp.shape, rewards)
    with pytest.raises(ValueError, match=r"no extra \['shaped'\].*'shaped_reward'"):
        step(extras=["shaped"])
    with pytest.raises(TypeError, match="list of names"):
        step(extras="shaped_reward")


@pytest.mark.parametrize(("name", "legal"), [(None, 9), ("hanabi", 8)])
def test_jaxmarls_q_learners_choose_by_the_name_whether_to_read_masks(name, legal):
    manager = baselines.CTRolloutManager(to_jaxmarl(TicTacToe(), name=name), 2, None, False)
    actions = dict.fromkeys(manager.agents, jnp.array([4, 4]))
    state = manager.batch_step(KEY, manager.batch_reset(KEY)[1], actions)[1]
    assert manager.get_valid_actions(state)["player_1"].sum(-1).tolist() == [legal, legal]


def test_stoix_trains_on_a_batch_that_resets_and_evaluates_on_one_instance():
    env, evaluated = to_stoix(Pendulum(max_steps=2))
    state, first = env.reset(KEYS)
    steps = jax.lax.scan(env.step, state, jnp.zeros((4, 4, 1)))[1]
    assert jax.tree.structure(first) == jax.tree.structure(steps)
    metrics = steps.extras["episode_metrics"]
    assert metrics["is_terminal_step"][:, 0].tolist() == [0, 1, 0, 1]
    np.testing.assert_allclose(metrics["episode_return"][3], steps.reward[2:].sum(0), 1e-5)
    assert (steps.discount == 1).all()
    assert (steps.extras["next_obs"] != steps.observation).any((1, 2)).tolist() == [0, 1, 0, 1]
    state, alone = evaluated.reset(KEY)
    assert alone.observation.shape == env.observation_space().generate_value().shape == (3,)
    assert jax.lax.scan(evaluated.step, state, jnp.zeros((2, 1)))[1].last().tolist() == [0, 1]


def test_stoix_reads_a_count_of_choices_or_one_pair_of_bounds():
    assert int(to_stoix(Maze(size=5))[0].action_space().num_values) == 4
    uneven = Echo(Continuous([-1.0, 0.0], [1.0, 5.0]))
    with pytest.raises(ValueError, match="RescaleActionWrapper"):
        to_stoix(uneven)
    space = to_stoix(enfold.RescaleActionWrapper(uneven, -1, 1))[0].action_space()
    assert (space.shape, float(space.minimum), float(space.maximum)) == ((2,), -1, 1)


def test_mava_gets_numbered_agents_their_episodes_and_the_true_successor():
    env = to_mava(Rendezvous(max_steps=2))
    assert (env.num_agents, env.action_dim, env.time_limit) == (3, 2, 2)
    assert not isinstance(env.action_spec, specs.MultiDiscreteArray)
    state, first = env.reset(KEY)
    env.observation_spec.validate(first.observation)
    assert type(env.observation_spec.generate_value()) is type(first.observation)
    np.testing.assert_array_equal(first.observation.agents_view[:, :3], np.eye(3))
    steps = jax.lax.scan(env.step, state, jnp.zeros((4, *env.action_spec.shape)))[1]
    assert jax.tree.structure(first) == jax.tree.structure(steps)
    metrics = steps.extras["episode_metrics"] | steps.extras["env_metrics"]
    assert metrics["is_terminal_step"].tolist() == steps.last().tolist() == [0, 1, 0, 1]
    assert metrics["episode_length"][3] == 2
    np.testing.assert_allclose(metrics["episode_return"][3], steps.reward[2:].sum() / 3, 1e-5)
    assert (steps.discount == np.ones((4, 3))).all()
    seen, successor = steps.observation, steps.extras["real_next_obs"]
    assert (seen.step_count[:, 0].tolist(), successor.step_count[1, 0]) == ([1, 0, 1, 0], 2)
    assert (seen.agents_view != successor.agents_view).any((1, 2)).tolist() == [0, 1, 0, 1]


def test_mava_gets_masks_terminations_and_its_own_type_with_a_global_state():
    class Centralised(NamedTuple):
        agents_view: Any
        action_mask: Any
        global_state: Any
        step_count: Any

    env = to_mava(enfold.TruncationWrapper(TicTacToe(), 9), Centralised, agent_ids=False)
    assert env.action_spec.num_values.tolist() == [env.action_dim] * 2 == [9, 9]
    moves = jnp.tile(jnp.array([0, 3, 1, 4, 2])[:, None], 2)
    steps = jax.lax.scan(env.step, env.reset(KEY)[0], moves)[1]
    seen = steps.observation
    assert isinstance(seen, Centralised)
    assert seen.action_mask[0, 1].tolist() == [False] + [True] * 8
    assert steps.discount[:, 0].tolist() == [1, 1, 1, 1, 0]
    np.testing.assert_array_equal(seen.global_state[:, 1], seen.agents_view.reshape(5, -1))
    meeting = to_mava(Rendezvous(), Centralised).reset(KEY)[1].observation
    np.testing.assert_array_equal(meeting.global_state[2], meeting.agents_view[:, 3:5].ravel())


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (Pendulum, "to_stoix"),
        (lambda: Rendezvous(max_steps=None), "max_steps"),
        (lambda: enfold.TruncationWrapper(TicTacToe(), 9), "FlattenObservationWrapper"),
        (lambda: enfold.DiscretizeActionWrapper(Rendezvous(), 3), "joint=True"),
    ],
)
def test_what_mava_cannot_train_on_is_refused(make, remedy):
    with pytest.raises(ValueError, match=remedy):
        to_mava(make())


def test_mavas_actions_stay_in_a_space_that_has_some_infinite_bounds():
    space = Continuous(np.array([0.0, 0.0]), np.array([1.0, np.inf]))
    ours = to_mava(enfold.MapActionWrapper(Rendezvous(), jnp.asarray, space))
    plain = to_mava(Rendezvous())
    seen = [
        x.step(x.reset(KEY)[0], jnp.tile(jnp.array(action), (3, 1)))[1].observation.agents_view
        for x, action in ((ours, [0.0, -0.75]), (plain, [0.5, 0.25]))
    ]
    np.testing.assert_allclose(*seen, atol=1e-6)


def test_mavas_continuous_actions_are_mapped_onto_the_bounds():
    task = enfold.RescaleActionWrapper(Rendezvous(), 0, 4)
    ours, plain = to_mava(task), to_mava(Rendezvous())
    assert (ours.action_spec.minimum.max(), ours.action_spec.maximum.max()) == (-1, 1)
    seen = [x.step(x.reset(KEY)[0], jnp.full((3, 2), -0.5))[1].observation for x in (ours, plain)]
    np.testing.assert_allclose(*(x.agents_view for x in seen), atol=1e-6)
