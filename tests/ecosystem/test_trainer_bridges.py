"""The bridges to JAX trainers, against each library's own wrappers and checks."""

import copy

import gymnax
import jax
import jax.numpy as jnp
import jumanji.wrappers
import numpy as np
import pytest
import stoa
from brax.envs import training
from gymnax.wrappers import LogWrapper
from jaxmarl.wrappers import baselines
from jumanji.testing.env_not_smoke import check_env_does_not_smoke, check_env_specs_does_not_smoke
from stoa.core_wrappers.auto_reset import AutoResetWrapper
from stoa.core_wrappers.episode_metrics import RecordEpisodeMetrics
from stoa.core_wrappers.wrapper import AddRNGKey

import enfold
from enfold import Continuous, Discrete, Info, PyTreeSpace
from enfold.bridges.brax import to_brax, wrap_for_training
from enfold.bridges.gymnax import to_gymnax
from enfold.bridges.jaxmarl import to_jaxmarl
from enfold.bridges.jumanji import to_jumanji
from enfold.bridges.stoa import to_stoa, to_stoix
from enfold.envs import Maze, Pendulum, Rendezvous, TicTacToe
from tests._compiler.native.compare import assert_alike
from tests.docstrings import check_docstrings
from tests.toys import Echo, Walk
from tests.wrappers.helpers import Hunt

KEY = jax.random.PRNGKey(0)
resets_run = []


class Steered(enfold.Environment):
    """Counts up from a random start. A positive action ends the task, and step 3 is the limit."""

    max_steps = 3
    observation_space = Continuous(0.0, 9.0, shape=(1,))
    action_space = Continuous(-1.0, 1.0, shape=(1,))

    def init(self, key):
        place = jax.random.uniform(key, (2000,))[:1]
        jax.debug.callback(resets_run.append, place)
        return (place, 0), Info(place, 0, False)

    def step(self, state, action):
        place, time, ended = state[0] + 1, state[1] + 1, action[0] > 0
        return (place, time), Info(place, 1, ended, (time >= 3) & ~ended)


# Each gives `reset(key) -> state` and `step(state, action) -> state, (obs, next_obs, flags...)`.
def through_gymnax(env):
    env = LogWrapper(copy.deepcopy(to_gymnax(env)))

    def step(state, action):
        obs, state, _, terminated, truncated, info = env.step(KEY, state, action)
        return state, (obs, info["final_observation"], terminated, truncated)

    return lambda key: env.reset(key)[1], step


def through_brax(env, wrap=wrap_for_training):
    env = wrap(to_brax(env), episode_length=9)

    def step(state, action):
        state = env.step(state, action[None])
        cut = state.info["truncation"][0] > 0
        return state, (state.obs[0], state.info["next_obs"][0], (state.done[0] > 0) & ~cut, cut)

    return lambda key: env.reset(key[None]), step


def through_jaxmarl(env):
    env = baselines.LogWrapper(to_jaxmarl(env))

    def step(state, action):
        obs, state, _, _, info = env.step(KEY, state, {"agent_0": action})
        flags = info["terminated"][0], info["truncated"][0]
        return state, (obs["agent_0"], state.env_state.next_obs["agent_0"], *flags)

    return lambda key: env.reset(key)[1], step


def through_timesteps(env):
    def step(state, action):
        state, timestep = env.step(state, action)
        flags = timestep.discount == 0, timestep.last() & (timestep.discount == 1)
        return state, (timestep.observation, timestep.extras["next_obs"], *flags)

    return lambda key: env.reset(key)[0], step


def through_stoix(env):
    env = to_stoix(env)[0]
    reset, step = through_timesteps(env)

    def step_one(state, action):
        state, results = step(state, action[None])
        return state, [x[0] for x in results]

    return lambda key: reset(key[None]), step_one


SPARSE = {
    "stoix": through_stoix,
    "gymnax": through_gymnax,
    "brax": through_brax,
    "jaxmarl": through_jaxmarl,
    "stoa": lambda env: through_timesteps(
        RecordEpisodeMetrics(to_stoa(enfold.AutoResetWrapper(env)))
    ),
    "jumanji": lambda env: through_timesteps(to_jumanji(enfold.AutoResetWrapper(env))),
}
THEIR_RESET = {
    "brax's own": lambda env: through_brax(env, training.wrap),
    "stoa's own": lambda env: through_timesteps(AutoResetWrapper(AddRNGKey(to_stoa(env)), True)),
    "jumanji's own": lambda env: through_timesteps(
        jumanji.wrappers.AutoResetWrapper(to_jumanji(env), True)
    ),
}


@pytest.mark.parametrize("name", SPARSE | THEIR_RESET)
def test_under_the_trainers_vmap_the_environments_backend_runs(name, kernel_calls):
    def play(backend):
        reset, step = (SPARSE | THEIR_RESET)[name](
            enfold.with_backend(Pendulum(max_steps=2), backend)
        )
        run = jax.vmap(lambda key: jax.lax.scan(step, reset(key), jnp.ones((5, 1)))[1])
        return jax.jit(run)(jax.random.split(KEY, 4))

    assert_alike(play("native"), play("xla"), 1e-4)
    assert [size for _, size in kernel_calls].count(4) >= 2


@pytest.mark.parametrize("name", SPARSE | THEIR_RESET)
def test_flags_and_last_observations_are_kept_and_every_episode_starts_anew(name):
    reset, step = (SPARSE | THEIR_RESET)[name](Steered())
    actions = jnp.array([0, 0, 0, 0, 1, 0, 0, 1], float)[:, None]
    obs, next_obs, terminated, truncated = jax.jit(
        lambda: jax.lax.scan(step, reset(KEY), actions)[1]
    )()
    assert (np.flatnonzero(terminated).tolist(), np.flatnonzero(truncated).tolist()) == (
        [4, 7],
        [2],
    )
    assert np.floor(obs[:, 0]).tolist() == [1, 2, 0, 1, 0, 1, 2, 0]
    assert np.floor(next_obs[:, 0]).tolist() == [1, 2, 3, 1, 2, 1, 2, 3]
    assert len(np.unique(np.round(obs % 1, 4))) == 4


@pytest.mark.parametrize("name", SPARSE)
def test_the_reset_stays_sparse_under_the_trainers_vmap_over_instances_and_seeds(name):
    reset, step = (jax.jit(jax.vmap(jax.vmap(fn))) for fn in SPARSE[name](Steered()))
    state, counts = reset(jax.random.split(KEY, (4, 16))), []
    for ends in (0, 1):
        jax.effects_barrier()
        resets_run.clear()
        state, _ = jax.block_until_ready(step(state, jnp.zeros((4, 16, 1)).at[2, 5].set(ends)))
        jax.effects_barrier()
        counts.append(len(resets_run))
    assert counts[0] == 0
    assert 1 <= counts[1] <= 8


@pytest.mark.parametrize("bridge", [to_gymnax, to_brax, to_jaxmarl, to_stoa, to_jumanji])
def test_a_batch_and_statistics_that_a_trainer_would_lose_are_refused(bridge):
    with pytest.raises(ValueError, match="no VmapWrapper"):
        bridge(enfold.VmapWrapper(Pendulum(), 2))
    env = enfold.ObservationNormalizationWrapper(Pendulum())
    with pytest.raises(ValueError, match=r"trainer's own normalisation.*freeze"):
        bridge(env)
    frozen = enfold.freeze(env, jax.jit(env.init)(KEY)[0])
    assert bridge(frozen).enfold_env.frozen is not None


def test_what_one_interface_cannot_carry_is_refused():
    for bridge in (to_stoa, to_jumanji):
        with pytest.raises(ValueError, match=r"keeps state.*AutoResetWrapper"):
            bridge(Walk())
    with pytest.raises(ValueError, match="MapActionWrapper"):
        to_brax(Maze())
    with pytest.raises(ValueError, match="CurrentPlayerWrapper"):
        to_gymnax(TicTacToe())


def test_gymnaxs_spaces_masks_parameters_and_five_values():
    env = to_gymnax(enfold.ObserveHistoryWrapper(Maze(size=5)), legacy=True, final_observation=True)
    params = env.default_params
    assert isinstance(env, gymnax.environments.environment.Environment)
    assert isinstance(env.action_space(params), gymnax.environments.spaces.Discrete)
    assert (params.max_steps_in_episode, env.num_actions) == (200, 4)
    obs, state = jax.jit(env.reset)(KEY, params)
    assert env.observation_space(params).contains(obs)
    assert 1 <= state.action_mask.sum() <= 2
    _, _, _, done, info = jax.jit(env.step)(KEY, state, 0, params.replace(max_steps_in_episode=1))
    assert (done, info["truncated"], info["final_observation"]["step"]) == (True, True, 1)
    with pytest.raises(ValueError, match="max_steps=300"):
        env.reset(KEY, params.replace(max_steps_in_episode=300))


def test_a_traced_limit_above_the_environments_own_is_refused():
    env = to_gymnax(Pendulum(max_steps=3))

    def is_cut(params):
        return env.step(KEY, env.reset(KEY, params)[1], jnp.zeros(1), params)[4]

    each = jax.jit(jax.vmap(lambda n: is_cut(env.default_params.replace(max_steps_in_episode=n))))
    assert each(jnp.array([1, 3])).tolist() == [True, False]
    with pytest.raises(Exception, match="max_steps=4"):
        each(jnp.array([1, 4])).block_until_ready()
    with pytest.raises(Exception, match="max_steps=4"):
        jax.jit(is_cut)(env.default_params.replace(max_steps_in_episode=4)).block_until_ready()
    assert "callback" not in jax.jit(is_cut).lower(env.default_params).as_text()


def test_the_old_interface_has_no_second_observation_in_its_info():
    env = enfold.ObservationNormalizationWrapper(Pendulum())
    env = to_gymnax(enfold.freeze(env, env.init(KEY)[0]), legacy=True)
    info = jax.eval_shape(lambda: env.step(KEY, env.reset(KEY)[1], jnp.zeros(1))[4])
    assert {x.shape for x in jax.tree.leaves(info)} == {()}


@pytest.mark.parametrize("name", SPARSE | THEIR_RESET)
def test_it_runs_in_a_scan_in_64_bit_mode(name):
    with jax.enable_x64(True):
        reset, step = (SPARSE | THEIR_RESET)[name](Pendulum(max_steps=2))
        obs, *_, truncated = jax.jit(lambda: jax.lax.scan(step, reset(KEY), jnp.ones((4, 1)))[1])()
    assert (obs.dtype, truncated.tolist()) == (np.float64, [False, True] * 2)


def test_brax_leaves_an_action_alone_that_is_inside_its_one_bound():
    env = to_brax(Echo(Continuous(np.array([-10, -np.inf]), np.array([np.inf, 5]))))
    seen = [env.step(env.reset(KEY), jnp.full(2, x)).obs.tolist() for x in (-1.0, 0.0, 1.0)]
    assert seen == [[-1, -1], [0, 0], [1, 1]]


def test_brax_maps_each_bounded_action_and_shows_a_dicts_shapes():
    space = Continuous(np.array([0, -np.inf, 5, -np.inf]), np.array([1, np.inf, np.inf, -4]))
    env = to_brax(Echo(space))
    seen = [env.step(env.reset(KEY), jnp.full(4, x)).obs.tolist() for x in (-1.0, 1.0)]
    assert seen == [[0, -1, 5, -6], [1, 1, 7, -4]]
    parts = {"state": Continuous(0.0, 1.0, shape=(2,)), "privileged_state": space}
    robot = to_brax(Echo(PyTreeSpace(parts)))
    assert robot.observation_size == {"state": (2,), "privileged_state": (4,)}
    assert wrap_for_training(robot).reset(KEY[None]).obs["privileged_state"].shape == (1, 4)


@pytest.mark.parametrize(
    ("space", "given", "got"),
    [(Continuous(0.0, 9.0, shape=(1,)), 2.0, [2]), (Discrete(3, start=-1), 0, -1)],
)
def test_a_squeezed_action_and_a_choice_from_zero_are_read(space, given, got):
    env = to_gymnax(Echo(space))
    assert env.step(KEY, env.reset(KEY)[1], given)[0].tolist() == got


def test_brax_gets_its_action_range_and_its_episode_metrics():
    env = training.EvalWrapper(
        wrap_for_training(to_brax(Pendulum()), episode_length=4, action_repeat=2)
    )
    state, step = jax.jit(env.reset)(KEY[None]), jax.jit(env.step)
    plain = enfold.rollout(
        Pendulum(), lambda *_: jnp.array([2.0]), KEY, 4, start=Pendulum().init(KEY)
    )
    for _ in range(2):
        state = step(state, jnp.ones((1, 1)))
    assert (env.observation_size, env.action_size) == (3, 1)
    assert state.info["episode_done"] == state.info["truncation"] == 1
    assert state.info["episode_metrics"]["length"] == state.info["eval_metrics"].episode_steps == 4
    np.testing.assert_allclose(
        state.info["episode_metrics"]["sum_reward"], plain.steps.reward.sum(), 1e-5
    )


def test_a_loop_in_the_style_of_jaxmarls_baselines():
    env = baselines.LogWrapper(to_jaxmarl(TicTacToe()))
    actors = 8 * env.num_agents

    def step(state, key):
        masks = jax.vmap(env.get_avail_actions)(state.env_state)
        logits = jnp.where(jnp.stack([masks[a] for a in env.agents]).reshape(actors, -1), 0, -1e9)
        action = jax.random.categorical(key, logits).reshape(env.num_agents, 8)
        keys, actions = jax.random.split(key, 8), dict(zip(env.agents, action, strict=True))
        _, state, _, done, info = jax.vmap(env.step)(keys, state, actions)
        return state, (done["__all__"], jax.tree.map(lambda x: x.reshape(actors), info))

    state = jax.vmap(env.reset)(jax.random.split(KEY, 8))[1]
    done, info = jax.lax.scan(step, state, jax.random.split(KEY, 9))[1]
    assert done.any(0).all()
    assert info["returned_episode_lengths"][info["returned_episode"]].min() >= 5
    manager = baselines.CTRolloutManager(to_jaxmarl(TicTacToe()), 2, preprocess_obs=False)
    assert manager.batch_reset(KEY)[0]["player_0"].shape == (2, 3, 3, 2)


def test_jaxmarl_has_a_space_for_choices_on_several_axes():
    space = to_jaxmarl(Echo(Discrete.from_shape(3, (2, 4)))).action_space()
    assert space.sample(KEY).shape == (2, 4)
    assert [bool(space.contains(jnp.full((2, 4), x))) for x in (2, 3)] == [True, False]


def test_jaxmarl_sees_who_is_out_and_the_world():
    env = to_jaxmarl(Hunt())
    obs, state = env.reset(KEY)
    action = {agent: env.action_space(agent).sample(KEY) for agent in env.agents}
    for _ in range(2):
        obs, state, _, dones, _ = jax.jit(env.step)(KEY, state, action)
    assert dones == {"wolf": False, "hare": True, "__all__": False}
    assert obs["world_state"] == 2


@pytest.mark.parametrize(
    "env", [enfold.ObserveHistoryWrapper(Maze(size=5, max_steps=4)), Rendezvous(max_steps=3)]
)
def test_jumanjis_own_checks(env):
    bridge = to_jumanji(env)
    check_env_specs_does_not_smoke(bridge)
    check_env_does_not_smoke(bridge)
    timestep = jax.jit(bridge.reset)(KEY)[1]
    bridge.reward_spec.validate(timestep.reward)
    bridge.discount_spec.validate(timestep.discount)
    bridge.observation_spec.validate(bridge.observation_spec.generate_value())


def test_stoas_spaces_hold_the_values():
    env = to_stoa(
        Echo(PyTreeSpace({"a": Discrete([2, 3]), "b": (Continuous(0.0, 1.0), Discrete(4))}))
    )
    assert isinstance(env, stoa.Environment)
    action = env.environment_space().actions.sample(KEY)
    timestep = env.step(env.reset(KEY)[0], action)[1]
    assert timestep.mid()
    assert env.observation_space().contains(timestep.observation)
    assert jax.jit(to_stoa(Maze(size=5)).reset)(KEY)[1].extras["action_mask"].shape == (4,)


@pytest.mark.parametrize("name", ["brax", "gymnax", "jaxmarl", "jumanji", "mava", "stoa"])
def test_the_docstrings_hold(name):
    check_docstrings(f"enfold.bridges.{name}")
