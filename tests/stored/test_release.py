"""What the first release stored still opens, and goes on as it did there.

JAX's keys unpickle only under the JAX that pickled them, so this runs on the pinned versions.
"""

import pickle

import jax
import numpy as np
import pytest

import enfold
from enfold._base.trees import named_leaves
from tests.stored import FOLDER, cases, unpickle
from tests.toys import assert_trees_match


@pytest.mark.parametrize("name", cases.CORE)
def test_a_pickled_stack_and_a_saved_state_go_on_as_they_did(name):
    env, run, expected = unpickle(name)
    assert isinstance(run, enfold.Rollout)
    assert jax.tree.structure(env) == jax.tree.structure(cases.CORE[name]())
    assert_trees_match(cases.go_on(env, run).steps, expected, tolerance=1e-3)
    like = jax.eval_shape(env.init, jax.random.key(0))
    saved = enfold.load(FOLDER / f"{name}.safetensors", like)
    loaded, pickled = named_leaves(saved), named_leaves((run.state, run.info))
    assert_trees_match({name: loaded.pop(name) for name in pickled}, pickled, tolerance=0)
    assert not any(map(np.any, loaded.values()))  # the leaves that are newer than the file
    assert_trees_match(cases.go_on(env, saved).steps, expected, tolerance=1e-3)


def test_results_spaces_and_errors_keep_their_classes():
    evaluation, space, errors = unpickle("others")
    assert isinstance(evaluation, enfold.Evaluation)
    assert space.shape == dict.fromkeys(["agent_0", "agent_1", "agent_2"], (2, 2))
    kinds = enfold.ContractError, enfold.CheckpointError, enfold.MissingSuiteError
    assert tuple(map(type, errors)) == kinds


def test_pickled_bridges_go_on_as_they_did():
    stored, expected = unpickle("bridges")
    for name, bridge in pickle.loads(stored).items():
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5),
            cases.step_bridge(name, bridge),
            expected[name],
        )
