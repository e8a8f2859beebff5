import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers

import enfold
from enfold.bridges.gymnasium import JaxToNumpy, to_env, to_vector_env
from tests.bridges.games import Fuse, Turns
from tests.toys import Counter

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
ZEROS = np.zeros(2, int)


def by_instance(envs, infos):
    """Vector infos as one dict for each instance, with only what its masks show."""
    return wrappers.DictInfoToList(envs)._convert_info_to_list(infos)


def assert_same(ours, theirs, envs):
    *values, infos = ours
    *expected, expected_infos = theirs
    jax.tree.map(np.testing.assert_array_equal, values, expected)
    assert by_instance(envs, infos) == by_instance(envs, expected_infos)


@pytest.mark.parametrize(
    ("mode", "arrays"), [(NEXT, "numpy"), (SAME, "numpy"), (DISABLED, "numpy"), (SAME, "jax")]
)
def test_random_play_equals_gymnasiums_own_vector_env(mode, arrays):
    ours = to_vector_env(Fuse(), 5, mode, arrays)
    ours = JaxToNumpy(ours) if arrays == "jax" else ours
    theirs = SyncVectorEnv([lambda: to_env(Fuse())] * 5, autoreset_mode=mode)
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    assert ours.metadata["autoreset_mode"] is mode

    def reset(seed=None, **options):
        results = (envs.reset(seed=seed, options=dict(options)) for envs in (ours, theirs))
        assert_same(*results, theirs)

    rng, ends = np.random.default_rng(0), np.zeros(2)
    reset(seed=11)
    for step in range(60):
        actions = (rng.random(5) < 0.25).astype(int)
        result = ours.step(actions)
        assert_same(result, theirs.step(actions), theirs)
        assert result[0] in ours.observation_space
        ends += result[2].sum(), result[3].sum()
        ended = result[2] | result[3]
        if mode is DISABLED and ended.any():
            reset(reset_mask=ended)
        if step % 10 == 9 and mode is NEXT:
            reset([4, None, 9, None, None], reset_mask=np.arange(5) != step // 10)
        if step == 33:
            reset()
    assert ends.min() > 5


@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_the_reset_strategy_changes_no_result(mode):
    env = enfold.EpisodeStatisticsWrapper(enfold.create("enfold::CartPole-v1"))
    ours = to_vector_env(env, 8, mode)
    plain = to_vector_env(enfold.AutoResetWrapper(env, strategy="select"), 8, mode)
    rng, ends = np.random.default_rng(0), 0
    for seed in (0, None):
        assert data_equivalence(ours.reset(seed=seed), plain.reset(seed=seed))
        for actions in rng.integers(2, size=(100, 8)):
            result = ours.step(actions)
            assert data_equivalence(result, plain.step(actions))
            ends += result[2].sum()
    assert ends > 40


def test_the_default_mode_is_gymnasiums():
    theirs = SyncVectorEnv([lambda: to_env(Counter())])
    assert to_vector_env(Counter(), 2).metadata["autoreset_mode"] is theirs.autoreset_mode


def test_next_step_mode_counts_episodes_right():
    envs = to_vector_env(enfold.EpisodeStatisticsWrapper(Counter()), 2)
    envs = wrappers.RecordEpisodeStatistics(envs)
    envs.reset(seed=0)
    steps = [envs.step(ZEROS) for _ in range(11)]
    assert [obs[0] for obs, *_ in steps] == [1, 2, 3, 0] * 2 + [1, 2, 3]
    assert [reward[0] for _, reward, *_ in steps] == [1, 1, 1, 0] * 2 + [1, 1, 1]
    ends = [info for _, _, terminated, _, info in steps if terminated[0]]
    assert [info["stats"]["length"][0] for info in ends] == [3, 3, 3]
    assert [info["episode"]["l"][0] for info in ends] == [3, 3, 3]


def test_reset_mask_leaves_other_slots_and_the_options_alone():
    envs = to_vector_env(Counter(), 2, DISABLED)
    options = {"reset_mask": np.array([True, False])}
    with pytest.raises(ResetNeeded, match="all instances"):
        envs.reset(options=options)
    envs.reset(seed=0)
    envs.step(ZEROS)[0][:] = 99
    assert envs.reset(options=options)[0].tolist() == [0, 1]
    assert options["reset_mask"].tolist() == [True, False]
    assert envs.reset(options={"reset_mask": np.zeros(2, bool)})[0].tolist() == [0, 1]
    assert [envs.step(ZEROS)[0].tolist() for _ in range(2)] == [[1, 2], [2, 3]]
    with pytest.raises(ResetNeeded, match=r"instances \[1\] have ended"):
        envs.step(ZEROS)


def test_results_are_writable_and_later_steps_leave_them_alone():
    envs = to_vector_env(Fuse(), 5, SAME)
    envs.reset(seed=0)
    result = envs.step(np.ones(5, int))
    arrays = [x for x in jax.tree.leaves(result) if x.dtype != object]
    kept = [x.copy() for x in arrays]
    for _ in range(3):
        envs.step(np.zeros(5, int))
    assert data_equivalence(arrays, kept, exact=True)
    assert all(x.flags.writeable and x.flags.owndata for x in arrays)


def test_jax_mode_takes_and_gives_jax_arrays():
    envs = to_vector_env(Fuse(), 5, SAME, "jax")
    obs, _ = envs.reset(seed=0)
    *values, infos = envs.step(jnp.array([0, 1, 0, 0, 0]))
    leaves = jax.tree.leaves((obs, values, infos["life"]["left"], infos["final_obs"][1]))
    assert all(isinstance(leaf, jax.Array) for leaf in leaves)
    assert infos["final_obs"][1]["place"] == obs["place"][1] + 1
    assert infos["final_obs"][0] is None


def test_gymnasiums_wrappers_work_on_top():
    envs = to_vector_env(
        enfold.create("enfold::Pendulum-v1", max_steps=3), 2, render_mode="rgb_array"
    )
    frames = envs.reset(seed=0) and envs.render()
    assert [frame.dtype for frame in frames] == [np.uint8] * 2
    assert not np.array_equal(*frames)
    envs = wrappers.RecordEpisodeStatistics(wrappers.ClipAction(wrappers.FlattenObservation(envs)))
    envs = wrappers.NormalizeReward(wrappers.NormalizeObservation(envs))
    envs = wrappers.DictInfoToList(envs)
    envs.reset(seed=0)
    obs, _, _, truncated, infos = [envs.step(np.full((2, 1), 9.0)) for _ in range(3)][-1]
    assert obs in envs.observation_space
    assert truncated.all()
    assert [info["episode"]["l"] for info in infos] == [3, 3]
    envs.close()
    assert envs.unwrapped.closed


def test_a_batch_with_its_own_parameters_is_used_as_it_is():
    envs = to_vector_env(enfold.VmapEnvsWrapper(Counter(length=jnp.array([1, 2])), 2))
    envs.reset(seed=0)
    assert [envs.step(ZEROS)[0].tolist() for _ in range(3)] == [[1, 1], [0, 2], [1, 0]]


def test_bounds_that_differ_are_covered_by_one_space():
    echo = jax.vmap(lambda high: enfold.create("enfold::CartPole-v1").replace(max_position=high))
    envs = to_vector_env(enfold.VmapEnvsWrapper(echo(jnp.array([1.0, 3.0])), 2))
    assert envs.single_observation_space.high[0] == 6


def test_shared_statistics_work_in_same_step_mode():
    batch = enfold.VmapWrapper(enfold.AutoResetWrapper(Counter()), 2)
    env = enfold.ObservationNormalizationWrapper(batch)
    with pytest.raises(ValueError, match="SAME_STEP"):
        to_vector_env(env)
    envs = to_vector_env(env, autoreset_mode=SAME)
    envs.reset(seed=0)
    obs, _, terminated, _, infos = [envs.step(ZEROS) for _ in range(3)][-1]
    seen = np.array([0, 1, 2, 3, 0])
    assert terminated.all()
    assert obs[0] == pytest.approx(-seen.mean() / seen.std(), rel=1e-3)
    assert infos["final_obs"][0] == pytest.approx((3 - seen.mean()) / seen.std(), rel=1e-3)
    seen = np.append(seen, 0)
    assert envs.reset()[0][0] == pytest.approx(-seen.mean() / seen.std(), rel=1e-3)
    with pytest.raises(ValueError, match="reset together"):
        envs.reset(options={"reset_mask": np.array([True, False])})


@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_only_instances_that_ended_are_reset(mode):
    starts = []

    class Watched(Counter):
        def init(self, key):
            jax.debug.callback(starts.append, jax.random.key_data(key))
            return super().init(key)

    lengths = jnp.full(64, 100).at[5].set(1)
    env = enfold.AutoResetWrapper(Watched(length=lengths), strategy="sparse", chunk_size=1)
    envs = to_vector_env(enfold.VmapEnvsWrapper(env, 64), autoreset_mode=mode)
    envs.reset(seed=0)
    for _ in range(4):
        envs.step(np.zeros(64, int))
    jax.effects_barrier()
    assert len(starts) == 64 + (4 if mode is SAME else 2)


def test_a_long_run_holds_no_more_arrays_than_a_short_one():
    envs = to_vector_env(Counter(), 2)
    envs.reset(seed=0)
    envs.step(ZEROS)
    before = len(jax.live_arrays())
    for _ in range(1000):
        envs.step(ZEROS)
    assert len(jax.live_arrays()) <= before


def test_bad_arguments_are_refused():
    for arguments, message in [
        ((0,), "num_envs must be a positive integer"),
        ((), "num_envs must be a positive integer"),
        ((2, "next"), "AutoresetMode or one of"),
        ((2, NEXT, "cupy"), "'numpy', 'jax' or 'torch'"),
    ]:
        with pytest.raises(ValueError, match=message):
            to_vector_env(Counter(), *arguments)
    with pytest.raises(ValueError, match=r"already a batch of \(3,\)"):
        to_vector_env(enfold.VmapWrapper(Counter(), 3), 2)
    envs = to_vector_env(Counter(), 2)
    envs.reset()
    for keywords, message in [
        ({"seed": [1]}, "a list of 2"),
        ({"seed": -1}, "from 0 up"),
        ({"seed": [0, 1.5]}, "from 0 up"),
        ({"options": {"reset_mask": np.array([0, 1])}}, "Booleans of shape"),
        ({"options": {"reset_mask": np.array([True])}}, "Booleans of shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            envs.reset(**keywords)
    with pytest.raises(ValueError, match=r"shape \(2, 1\), but the action space has shape \(2,\)"):
        envs.step(np.zeros((2, 1), int))
    assert envs.step([0, 1])[0].tolist() == [1, 1]


def test_a_partial_reset_gives_every_instances_mask_for_the_next_action():
    envs = to_vector_env(Turns(), 2, "Disabled")
    envs.reset()
    envs.step(np.zeros((2, 2), int))
    infos = envs.reset(options={"reset_mask": np.array([True, False])})[1]
    assert infos["action_mask"][:, 0].tolist() == [[1, 0, 0], [0, 1, 0]]


def test_parameters_are_attributes_as_in_gymnasiums_own():
    envs = to_vector_env(enfold.create("enfold::CartPole-v1"), 2, render_mode="rgb_array")
    envs.reset()
    envs.set_attr("max_steps", [1, 1])
    assert envs.get_attr("max_steps") == (1, 1)
    assert envs.step(np.zeros(2, int))[3].all()
    assert envs.get_attr("action_space") == (envs.single_action_space,) * 2
    assert [frame.ndim for frame in envs.call("render")] == [3, 3]
    with pytest.raises(ValueError, match="VmapEnvsWrapper"):
        envs.set_attr("max_steps", [1, 2])
