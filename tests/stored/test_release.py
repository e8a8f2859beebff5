"""What each release stored still opens, and goes on as it did there.

JAX's keys unpickle only under the JAX that pickled them, so this runs on the pinned versions.
"""

import pickle

import jax
import numpy as np
import pytest

import enfold
from enfold._base.trees import named_leaves
from tests.stored import FOLDERS, cases, later_cases, third_cases, unpickle
from tests.toys import assert_trees_match

ADDED = {1: cases.CORE, 2: later_cases.STACKS, 3: third_cases.STACKS}
STACKS = {name: build for stacks in ADDED.values() for name, build in stacks.items()}


@pytest.mark.parametrize(
    ("name", "release"),
    [
        (x, release)
        for first in ADDED
        for x in ADDED[first]
        for release in FOLDERS
        if release >= first
    ],
)
def test_a_pickled_stack_and_a_saved_state_go_on_as_they_did(name, release):
    env, run, expected = unpickle(name, release)
    assert isinstance(run, enfold.Rollout)
    if name == "own_brax":  # Those releases guessed which of its ends are timeouts.
        with pytest.raises(TypeError, match=r"env\.replace\(is_timeout="):
            cases.go_on(env, run)
        env = env.replace(is_timeout=later_cases.is_over)
    assert str(jax.tree.structure(env)) == str(jax.tree.structure(STACKS[name]()))
    assert_goes_on(env, run, expected)
    like = jax.eval_shape(env.init, jax.random.key(0))
    saved = enfold.load(FOLDERS[release] / f"{name}.safetensors", like)
    loaded, pickled = named_leaves(saved), named_leaves((run.state, run.info))
    assert_trees_match({name: loaded.pop(name) for name in pickled}, pickled, tolerance=0)
    assert not any(map(np.any, loaded.values()))  # the leaves that are newer than the file
    assert_goes_on(env, saved, expected)


@pytest.mark.parametrize("release", FOLDERS)
def test_results_spaces_and_errors_keep_their_classes(release):
    evaluation, space, errors = unpickle("others", release)
    assert isinstance(evaluation, enfold.Evaluation)
    assert space.shape == dict.fromkeys(["agent_0", "agent_1", "agent_2"], (2, 2))
    kinds = enfold.ContractError, enfold.CheckpointError, enfold.MissingSuiteError
    assert tuple(map(type, errors)) == kinds


@pytest.mark.parametrize("release", FOLDERS)
def test_pickled_bridges_go_on_as_they_did(release):
    stored, expected = unpickle("bridges", release)
    for name, bridge in pickle.loads(stored).items():
        assert_close(cases.step_bridge(name, bridge), expected[name])


LATER_BRIDGES = [("", 2, later_cases), ("", 3, later_cases), ("more_", 3, third_cases)]


@pytest.mark.parametrize(("prefix", "release", "made_by"), LATER_BRIDGES)
def test_pickled_games_and_native_and_adapted_bridges_go_on_as_they_did(prefix, release, made_by):
    stored, expected = unpickle(f"{prefix}numpy_bridges", release)
    for name, bridge in pickle.loads(stored).items():
        assert_close(made_by.step_numpy(name, bridge), expected[name])


@pytest.mark.parametrize(("prefix", "release", "made_by"), LATER_BRIDGES)
def test_pickled_bridges_to_jax_trainers_step_their_states(prefix, release, made_by):
    for name, (bridge, state, expected) in unpickle(f"{prefix}jax_bridges", release).items():
        assert_trees_match(made_by.step_jax(name, bridge, state), expected, tolerance=1e-5)


def assert_goes_on(env, start, expected):
    """With no auto-reset, the releases' `rollout` went on stepping an episode that had ended."""
    ends = np.flatnonzero(expected.terminated | expected.truncated)
    count = ends[0] + 1 if ends.size and not env.traits.auto_resets else None
    steps = cases.go_on(env, start).steps, expected
    assert_trees_match(*jax.tree.map(lambda x: x[:count], steps), tolerance=1e-3)


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), actual, expected)
