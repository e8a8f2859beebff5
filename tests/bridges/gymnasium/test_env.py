import copy
import pickle

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence

import enfold
from enfold import Continuous, Discrete, PyTreeSpace
from enfold.bridges.gymnasium import register, to_env, to_vector_env
from tests.bridges.games import Fuse, Pair
from tests.toys import Counter, Echo

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(infinity|symmetric and normalized|not having a spec)"
)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Maze-v0"])
def test_built_ins_pass_the_checker_by_id(name):
    env = gymnasium.make(f"enfold.bridges.gymnasium:enfold/{name}", render_mode="rgb_array")
    check_env(env.unwrapped)
    assert env.metadata["render_modes"] == ["rgb_array"]
    assert env.metadata["render_fps"] == enfold.create(f"enfold::{name}").metadata["render_fps"]


def test_self_play_passes_the_checker_and_its_mask_can_be_sampled():
    env = to_env(enfold.CurrentPlayerWrapper(enfold.create("enfold::TicTacToe-v0")))
    check_env(env)
    _, info = env.reset(seed=0)
    for moves in range(4):
        assert info["action_mask"].sum() == 9 - moves
        *_, info = env.step(env.action_space.sample(info["action_mask"]))


def test_keywords_of_make_reach_create():
    env = gymnasium.make("enfold/CartPole-v1", max_steps=2, render_mode="rgb_array_list")
    env.reset(seed=0)
    assert [env.step(0)[2:4] for _ in range(2)] == [(False, False), (False, True)]
    assert len(env.render()) == 3


def test_make_vec_builds_one_batch():
    envs = gymnasium.make_vec(
        "enfold/CartPole-v1", 3, autoreset_mode="Disabled", max_episode_steps=1
    )
    assert envs.metadata["autoreset_mode"] is gymnasium.vector.AutoresetMode.DISABLED
    envs.reset(seed=0)
    assert envs.step(np.zeros(3, int))[3].tolist() == [True] * 3


def test_register_names_ids_and_typos():
    assert register("enfold::Maze-v0") == ["enfold/Maze-v0"]
    with pytest.raises(ValueError, match="Did you mean Maze-v0"):
        register("enfold::Maze-v1")


def test_every_kind_of_space_converts_and_round_trips():
    space = PyTreeSpace(
        {
            "choice": Discrete(3, start=-1),
            "count": Discrete(2**20),
            "image": Discrete.from_shape(256, (130, 130), dtype=np.uint8),
            "switches": Discrete.from_shape(2, (3,), dtype=bool),
            "pair": Pair(Continuous(-1.0, 1.0), Continuous.from_shape(0, 1, (2,), jnp.bfloat16)),
            "list": [None, Discrete(np.array([2, 5]), start=1)],
        }
    )
    env = to_env(Echo(space))
    shared = {
        "choice": spaces.Discrete(3, start=-1),
        "switches": spaces.MultiBinary(3),
        "pair": spaces.Dict({"left": spaces.Box(-1, 1, ()), "right": spaces.Box(0, 1, (2,))}),
    }
    assert env.observation_space.spaces == {
        **shared,
        "count": spaces.Box(0, 2**20 - 1, (), np.int32),
        "image": spaces.Box(0, 255, (130, 130), np.uint8),
        "list": spaces.Tuple([spaces.Box(1, np.array([2, 5]), dtype=np.int32)]),
    }
    assert env.action_space.spaces == {
        **shared,
        "count": spaces.Discrete(2**20),
        "image": spaces.MultiDiscrete(np.full((130, 130), 256)),
        "list": spaces.Tuple([spaces.MultiDiscrete([2, 5], start=[1, 1])]),
    }
    assert env.reset(seed=0)[0] in env.observation_space
    env.action_space.seed(0)
    action = env.action_space.sample()
    action["pair"]["right"] = np.float32([0.25, 0.5])
    obs = env.step(action)[0]
    assert obs in env.observation_space
    jax.tree.map(np.testing.assert_array_equal, obs, action)
    with pytest.raises(ValueError, match=r"action\['pair'\] must be a dict with the keys"):
        env.step({**action, "pair": {"left": 0.0}})
    with pytest.raises(ValueError, match=r"action\['list'\] must be a tuple of 1"):
        env.step({**action, "list": ()})


def test_a_seed_is_the_key_of_init():
    obs, _ = to_env(Fuse()).reset(seed=7)
    assert obs["place"] == Fuse().init(jax.random.key(7))[1].obs["place"]


def test_large_seeds_differ():
    env = to_env(Fuse())
    seeds = [1, 2**32 + 1, 2**64 + 1, 2**127]
    assert len({float(env.reset(seed=seed)[0]["place"]) for seed in seeds}) == 4


def test_lasting_state_survives_every_reset():
    env = to_env(Fuse())
    first = env.reset(seed=1)
    env.step(0)
    starts = [env.reset() for _ in range(2)]
    assert [info["life"] for _, info in starts] == [{"left": n, "right": 1} for n in (1, 2)]
    assert len({float(obs["place"]) for obs, _ in (first, *starts)}) == 3
    assert env.reset(seed=1) == (first[0], {"life": {"left": 3, "right": 1}})


def test_environments_without_a_seed_differ():
    assert to_env(Fuse()).reset()[0]["place"] != to_env(Fuse()).reset()[0]["place"]


def test_trained_statistics_can_be_frozen():
    env = to_env(enfold.ObservationNormalizationWrapper(Counter()))
    env.reset(seed=0)
    env.step(0)
    env.step(0)
    state = env.enfold_state
    env.step(0)
    frozen = to_env(enfold.freeze(env.enfold_env, state))
    assert frozen.reset(seed=0)[0] == pytest.approx(-1 / np.std([0, 1, 2]), rel=1e-3)


def test_a_stack_that_auto_resets_still_shows_its_last_observation():
    env = to_env(enfold.EpisodeStatisticsWrapper(enfold.AutoResetWrapper(Counter())))
    for _ in range(2):
        assert env.reset()[0] == 0
        results = [env.step(0) for _ in range(3)]
        assert results[-1] == (3, 1, True, False, {"stats": {"reward": 3, "length": 3}})


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_alike_and_alone(clone):
    env = to_env(Fuse())
    env.reset(seed=3)
    other = clone(env)
    assert data_equivalence((env.step(0), env.reset()), (other.step(0), other.reset()), exact=True)


def test_x64_gives_float64():
    with jax.enable_x64(True):
        env = to_env(enfold.create("enfold::CartPole-v1"))
        env.reset(seed=0)
        obs = env.step(1)[0]
    assert obs.dtype == env.observation_space.dtype == np.float64
    assert obs[1] == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (2, ValueError, r"holds 2, which is not in Discrete\(2\)"),
        (2**32, ValueError, "not in Discrete"),
        (-1, ValueError, "not in Discrete"),
        (0.5, TypeError, "must hold integers"),
        (None, TypeError, "must hold integers"),
        ([0], ValueError, r"shape \(1,\), but the action space has shape \(\)"),
    ],
)
def test_a_bad_action_is_refused_and_nothing_is_lost(action, error, message):
    env = to_env(Counter())
    env.reset()
    with pytest.raises(error, match=message):
        env.step(action)
    assert env.step(0)[0] == 1


def test_what_cannot_be_bridged_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"enfold\.create"):
        to_env("enfold::CartPole-v1")
    with pytest.raises(ValueError, match="pettingzoo"):
        to_env(enfold.create("enfold::Rendezvous-v0"))
    with pytest.raises(ValueError, match="write to_vector_env"):
        to_env(enfold.VmapWrapper(Counter(), 2))
    with pytest.raises(ValueError, match="no renderer"):
        to_env(Counter(), render_mode="rgb_array")
    with pytest.raises(ResetNeeded):
        to_env(Counter()).step(0)
    with pytest.raises(MemoryError, match="fewer instances"):
        to_vector_env(Echo(Continuous.from_shape(0, 1, (1000, 100))), 2**31 - 1)
    with pytest.warns(UserWarning, match="no reset options"):
        to_env(Counter()).reset(options={"low": 0})

    class TwoGoals(Counter):
        def init(self, key):
            return 0, enfold.Info(obs=0.0, reward=jnp.zeros(2), terminated=False)

    with pytest.raises(ValueError, match="MapRewardWrapper"):
        to_env(TwoGoals())
