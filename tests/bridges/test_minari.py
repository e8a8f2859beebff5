import errno
import os
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import minari
import numpy as np
import pytest
from minari import namespace

import enfold
from enfold import Continuous, Discrete, PyTreeSpace
from enfold.bridges.minari import to_minari
from tests.toys import Counter, Echo

KEY = jax.random.key(0)
CARTPOLE = enfold.create("enfold::CartPole-v1", max_steps=30)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


def test_the_episodes_are_evaluates_and_each_step_follows_from_the_last():
    dataset = to_minari(CARTPOLE, None, KEY, 11, "lab/poles/random-v0", batch_size=4)
    episodes, expected = list(dataset), enfold.evaluate(CARTPOLE, None, KEY, 11)
    assert [len(x) for x in episodes] == expected.lengths.tolist()
    assert [x.truncations[-1] for x in episodes] == expected.truncated.tolist()
    assert 0 < expected.truncated.sum() < 11
    assert dataset.total_steps == expected.lengths.sum()
    state, step = CARTPOLE.init(KEY)[0], jax.jit(CARTPOLE.step)
    for episode in episodes:
        assert (episode.terminations | episode.truncations).nonzero()[0] == [len(episode) - 1]
        now = state.replace(physics=episode.observations[0])
        for action, obs in zip(episode.actions, episode.observations[1:], strict=True):
            now, info = step(now, action)
            np.testing.assert_allclose(obs, info.obs, atol=1e-5)
    assert list(minari.list_local_datasets()) == ["lab/poles/random-v0"]
    assert namespace.list_local_namespaces() == ["lab", "lab/poles"]


def test_a_trained_policy_needs_frozen_statistics_and_rewards_are_raw(root):
    def push(key, info):
        return (info.obs[2] > 0).astype(int)

    with pytest.raises(ValueError, match=r"to_minari\(enfold.freeze\(env"):
        to_minari(enfold.ObservationNormalizationWrapper(CARTPOLE), push, KEY, 2, "pole-v0")
    assert not list(root.iterdir())
    dataset = to_minari(enfold.RewardNormalizationWrapper(CARTPOLE), push, KEY, 2, "pole-v0")
    assert {x for episode in dataset for x in episode.rewards} == {1}


def test_no_episode_is_stepped_after_its_end():
    assert to_minari(enfold.CheckWrapper(CARTPOLE), None, KEY, 6, "pole-v0").total_episodes == 6


def test_a_namespace_may_be_a_link_to_another_disk(root, tmp_path_factory, monkeypatch):
    disk, rename = tmp_path_factory.mktemp("disk"), os.rename

    def within_a_disk(*paths):
        if len({Path(x).resolve().is_relative_to(disk) for x in paths}) > 1:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(*paths)

    monkeypatch.setattr(os, "rename", within_a_disk)
    (root / "far").symlink_to(disk)
    for name in ("far/count-v0", "far/deeper/count-v0"):
        assert len(to_minari(Counter(), None, KEY, 2, name)) == 2
    assert sorted(x.name for x in disk.iterdir() if x.is_dir()) == ["count-v0", "deeper"]


@pytest.mark.parametrize("sizes", [(), (2,), (2, 2)])
def test_an_auto_reset_and_a_batch_leave_the_true_last_observation(sizes):
    env = enfold.AutoResetWrapper(Counter(length=70))  # longer than one compiled call
    for size in sizes:
        env = enfold.VmapWrapper(env, size)
    dataset = to_minari(env, None, KEY, 5, "count-v0")
    assert [x.observations.tolist() for x in dataset] == [list(range(71))] * 5
    assert dataset[4].rewards.tolist() == [1] * 70


def test_a_recurrent_policy_starts_each_episode_from_the_carry():
    def policy(count, key, info):
        return count + 1, count

    env = enfold.TruncationWrapper(Echo(Discrete(9)), 3)
    dataset = to_minari(env, policy, KEY, 3, "echo-v0", carry=2, batch_size=2)
    assert [x.actions.tolist() for x in dataset] == [[2, 3, 4]] * 3


def test_trees_and_pixels_come_back_exactly_and_inside_their_spaces():
    pixels = Discrete(256, dtype=np.uint8, shape=(32, 32, 3))
    flags = Discrete(2, dtype=bool, shape=(2,))
    space = PyTreeSpace({"pixels": pixels, "rest": (flags, Continuous(-1.0, 1.0), Discrete(3, 5))})
    dataset = to_minari(enfold.TruncationWrapper(Echo(space), 2), None, KEY, 1, "tree-v0")
    observations, actions = dataset[0].observations, dataset[0].actions
    assert len(np.unique(actions["pixels"])) == 256
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x[1:], y), observations, actions)
    assert dataset.observation_space.contains(jax.tree.map(lambda x: x[2, ...], observations))
    assert dataset.action_space.contains(jax.tree.map(lambda x: x[1, ...], actions))


def test_the_mask_is_kept_for_each_observation():
    game = enfold.CurrentPlayerWrapper(enfold.create("enfold::TicTacToe-v0"))
    episode = to_minari(enfold.AutoResetWrapper(game), None, KEY, 1, "game-v0")[0]
    empty = ~episode.observations.any(-1).reshape(-1, 9)
    np.testing.assert_array_equal(episode.infos["action_mask"], empty | ~empty.any(1)[:, None])


def test_an_environment_on_the_host():
    env = enfold.create("gymnasium::CartPole-v1", batch_size=2)
    episodes = list(to_minari(env, lambda key, info: jnp.ones(2, int), KEY, 3, "host-v0"))
    assert [x.observations[-1, 2] < -0.2 < x.observations[-2, 2] + 0.01 for x in episodes] == [
        1
    ] * 3


def test_memory_does_not_grow_with_the_dataset():
    env = enfold.TruncationWrapper(Echo(Continuous(0.0, 1.0, shape=(2000,))), 8)

    def peak(count):
        tracemalloc.start()
        to_minari(env, None, KEY, count, f"large-v{count}", batch_size=2)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(2)
    assert peak(40) < peak(4) + 2**19  # The further episodes have 4.9 MB.


def test_a_dataset_is_never_overwritten(root):
    to_minari(Counter(), None, KEY, 2, "count-v0", description="first")
    with pytest.raises(FileExistsError, match="count-v0 exists already"):
        to_minari(Counter(), None, KEY, 3, "count-v0")
    dataset = minari.load_dataset("count-v0")
    assert (len(dataset), dataset.storage.metadata["description"]) == (2, "first")


@pytest.mark.parametrize(
    ("env", "changes", "error", "message"),
    [
        (Counter(), {"dataset_id": "count"}, ValueError, "a name and a version"),
        (Counter(), {"dataset_id": "../count-v0"}, ValueError, "a name and a version"),
        (Counter(), {"num_episodes": 0}, ValueError, "num_episodes"),
        (Counter(), {"num_episodes": 2**31 - 1}, OSError, "GiB free"),
        (Counter(), {"max_steps": 2}, ValueError, "had not ended after 2 steps"),
        (Echo(PyTreeSpace({"a/b": Discrete(2)})), {}, ValueError, "the key 'a/b'"),
        (enfold.envs.TicTacToe(), {}, ValueError, "CurrentPlayerWrapper"),
        (enfold.VmapWrapper(Counter(), 2), {"batch_size": 2}, ValueError, "already a batch"),
    ],
)
def test_a_refusal_leaves_nothing_behind(env, changes, error, message, root):
    with pytest.raises(error, match=message):
        to_minari(env, None, KEY, **{"num_episodes": 2, "dataset_id": "lab/count-v0", **changes})
    assert list(root.iterdir()) == []
