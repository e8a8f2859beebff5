import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfold import BatchedSpace, Continuous, Discrete, PyTreeSpace

MOST = np.finfo(np.float32).max
SPACES = {
    "shifted": Discrete(5, start=-2),
    "choices": Discrete([2, 3, 1000]),
    "image": Discrete.from_shape(256, (2, 2), dtype=np.uint8),
    "flags": Discrete.from_shape(2, (3,), dtype=bool),
    "int32": Discrete.from_bounds(-(2**31), 2**31 - 1),
    "box": Continuous.from_shape(-1, 1, (2,)),
    "open": Continuous([-np.inf, 5, -np.inf, -MOST], [np.inf, np.inf, -5, MOST], np.float32),
    "half": Continuous(0, 1, jnp.bfloat16),
}


def draw(space, count=2000, mask=None):
    """Many samples, as NumPy arrays."""
    if mask is not None:
        mask = jax.tree.map(lambda m: np.broadcast_to(m, (count, *m.shape)), mask)
    batch = BatchedSpace(space, count)
    return jax.device_get(jax.jit(lambda key: batch.sample(key, mask))(jax.random.key(0)))


@pytest.mark.parametrize("x64", [False, True])
def test_samples_are_finite_varied_and_inside(x64):
    with jax.enable_x64(x64), jax.numpy_dtype_promotion("strict"):
        space = PyTreeSpace(SPACES)
        samples = draw(space)
        assert jax.jit(lambda x: BatchedSpace(space, 2000).contains(x))(samples)
        for name, values in samples.items():
            assert (values.shape[1:], values.dtype) == (space.shape[name], space.dtype[name]), name
            assert np.isfinite(values.astype(float)).all(), name
            assert (values != values[0]).any(axis=0).all(), name
            assert SPACES[name].contains(values[0]), name
    assert set(samples["shifted"]) == {-2, -1, 0, 1, 2}
    assert np.bincount(samples["shifted"] + 2) == pytest.approx([400] * 5, abs=80)
    assert (samples["image"].min(), samples["image"].max()) == (0, 255)
    assert samples["int32"].min() < -(2**30) < 2**30 < samples["int32"].max()
    assert samples["box"].dtype == np.float32
    assert samples["box"].std() == pytest.approx(3**-0.5, abs=0.02)


def test_x64_widens_defaults_and_keeps_what_was_asked_for():
    assert Continuous(np.zeros(2), 1).dtype == np.float32
    with jax.enable_x64(True):
        assert Continuous(0, 1).dtype == np.float64
        assert Continuous(np.zeros(2, np.float32), 1).dtype == np.float32
        values = draw(Discrete.from_bounds(-(2**63), 2**63 - 1, np.int64))
        assert values.min() < -(2**62) < 2**62 < values.max()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Discrete(0), "n >= 1"),
        (lambda: Discrete([2, -1]), "n >= 1"),
        (lambda: Discrete(2.5), "integers"),
        (lambda: Discrete(np.nan), "integers"),
        (lambda: Discrete(257, dtype=np.uint8), "do not fit uint8"),
        (lambda: Discrete(3, dtype=bool), "do not fit bool"),
        (lambda: Discrete(2**31 + 1), "do not fit int32"),
        (lambda: Discrete(2, dtype=np.float32), "integer or Boolean"),
        (lambda: Discrete.from_bounds(2, 1), "low <= high"),
        (lambda: Discrete.from_bounds(0.5, 2), "whole bounds"),
        (lambda: Discrete.from_bounds(0, np.nan), "whole bounds"),
        (lambda: Discrete.from_shape([2, 3], (3,)), "broadcast"),
        (lambda: Continuous(1, 0), "low <= high"),
        (lambda: Continuous([0, np.nan], 1), "NaN"),
        (lambda: Continuous(np.inf, np.inf), "No finite"),
        (lambda: Continuous(0, 1, np.int32), "use Discrete"),
        (lambda: Continuous([0, 0], [1, 1, 1]), "broadcast"),
        (lambda: Continuous(0, 1).replace(low=2), "low <= high"),
        (lambda: Continuous.from_shape(np.zeros((2, 2)), 1, (2,)), "does not fit"),
        (lambda: Continuous.from_shape(0, 1, (2.5,)), "A shape is"),
        (lambda: Continuous.from_shape(0, 1, (-1,)), "A shape is"),
        (lambda: BatchedSpace(Discrete(2), 0), "batch_size"),
        (lambda: BatchedSpace(4, 4), "Space first"),
        (lambda: PyTreeSpace({"a": 3}), r"tree\['a'\]"),
    ],
)
def test_a_bad_space_is_refused_at_construction(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(
    ("space", "inside", "outside"),
    [
        (Discrete(3), [0, 2, 1.0, np.uint8(1)], [-1, 3, 0.5, np.nan, [1], None, "1", 2**32, 2**70]),
        (Discrete(256, dtype=np.uint8), [0, 255], [-1, 256, np.int8(-1)]),
        (Discrete(2, dtype=bool), [True, 0], [2, -1]),
        (SPACES["int32"], [-(2**31), 2**31 - 1], [2**31, np.uint32(2**31)]),
        (
            Continuous.from_shape(0, 0.1, (2,)),
            [[0, 0.1], np.zeros(2, int)],
            [0.0, [0, 0.2], [0, np.nan], [[0, 0]], ["a", "b"], [0, [0]], [0, 1j], [None, 0]],
        ),
        (PyTreeSpace({"a": Discrete(2)}), [{"a": 1}], [{"a": 2}, {"b": 1}, {"a": 1, "b": 1}, 1]),
        (BatchedSpace(Discrete(2), 2), [np.array([0, 1])], [np.array([0, 2]), np.zeros(3), 0]),
    ],
)
def test_contains(space, inside, outside):
    assert [x for x in inside if not space.contains(x)] == []
    assert [x for x in outside if space.contains(x)] == []


def test_masks_give_every_legal_action_equally_and_no_other():
    space = PyTreeSpace(
        {
            "one": Discrete(4, start=10),
            "rows": Discrete([2, 3], joint_mask=False),
            "joint": Discrete([3, 2]),
            "free": Continuous(0, 1),
        }
    )
    mask = {
        "one": np.array([0, 1, 0, 1], bool),
        "rows": np.array([[0, 1, 1], [1, 0, 1]], bool),  # the first row's padding is no action
        "joint": np.array([[0, 1], [0, 0], [1, 0]], bool),
        "free": None,
    }
    samples = draw(space, mask=mask)
    assert set(samples["one"]) == {11, 13}
    assert (samples["one"] == 11).mean() == pytest.approx(0.5, abs=0.05)
    assert set(map(tuple, samples["rows"])) == {(1, 0), (1, 2)}
    assert set(map(tuple, samples["joint"])) == {(0, 1), (2, 0)}
    with pytest.raises(ValueError, match=r"mask of shape \(3,\) does not fit Discrete\(4\)"):
        Discrete(4).sample(jax.random.key(0), np.ones(3, bool))


def test_a_batch_takes_one_key_or_one_per_instance_typed_or_legacy():
    space = Continuous(0, 1)
    batch, keys = BatchedSpace(space, 3), jax.random.split(jax.random.key(0), 3)
    assert batch.sample(keys).tolist() == [space.sample(key) for key in keys]
    assert batch.sample(jax.random.key_data(keys)).tolist() == batch.sample(keys).tolist()
    assert len(set(batch.sample(keys[0]).tolist())) == 3
    assert batch.sample(jax.random.PRNGKey(1)).tolist() == batch.sample(jax.random.key(1)).tolist()
    with pytest.raises(ValueError, match="one key, or one per instance"):
        batch.sample(keys[:2])
    with pytest.raises(TypeError, match=r"jax\.random\.key"):
        batch.sample(0)


def test_bounds_may_be_traced_and_differ_by_instance():
    spaces = jax.vmap(lambda low: Continuous(low, low + 1))(jnp.array([0.0, 10.0]))
    batch = BatchedSpace(spaces, 2, per_instance=True)
    assert np.floor(jax.jit(BatchedSpace.sample)(batch, jax.random.key(0))).tolist() == [0, 10]
    assert not batch.contains(np.array([10.5, 0.5]))
    assert batch.unbatched == Continuous(0, 1)
    assert jax.jit(lambda n: Discrete(1, start=n).sample(jax.random.key(0)))(7) == 7


def test_shapes_nest_and_spaces_pickle():
    inner = PyTreeSpace({"a": PyTreeSpace({"b": Discrete([2, 3])})})
    space = BatchedSpace(BatchedSpace(inner, 4), 5)
    assert (space.shape, space.dtype) == ({"a": {"b": (5, 4, 2)}}, {"a": {"b": np.int32}})
    assert inner["a"]["b"].n.tolist() == [2, 3]
    assert pickle.loads(pickle.dumps(space)) == space


def test_reprs_are_short():
    assert {name: repr(SPACES[name]) for name in ("shifted", "choices", "image", "box")} == {
        "shifted": "Discrete(5, start=-2)",
        "choices": "Discrete([2, 3, 1000], shape=(3,))",
        "image": "Discrete(256, shape=(2, 2), dtype=uint8)",
        "box": "Continuous(-1, 1, shape=(2,))",
    }
    assert repr(Continuous(np.arange(100.0), 100)) == "Continuous(float32[100], 100, shape=(100,))"
    assert repr(BatchedSpace(PyTreeSpace({"a": Discrete(2)}), 8)) == (
        "BatchedSpace(PyTreeSpace({'a': Discrete(2)}), 8)"
    )


def test_the_forms_that_other_libraries_take():
    assert Discrete(3, start=1).replace(n=5) == Discrete(5, start=1)
    assert Discrete(3).replace(start=-1) == Discrete(3, start=-1)
    assert Continuous(0.0, 1.0, shape=(3,)) == Continuous.from_shape(0.0, 1.0, (3,))


def test_a_space_from_vmap_samples_within_each_instances_bounds():
    def make(n):
        return PyTreeSpace(
            {"d": Discrete(1, start=n), "c": Continuous(1.0 * n, n + 0.5, shape=(2,))}
        )

    space = jax.vmap(make)(jnp.arange(3))
    sample = space.sample(jax.random.key(0))
    assert sample["d"].tolist() == [0, 1, 2]
    assert np.floor(sample["c"]).tolist() == [[0, 0], [1, 1], [2, 2]]
    assert space.contains(sample)


def test_a_space_must_declare_the_form_of_a_mask_that_fits_both():
    mask = np.eye(2, 8, dtype=bool)
    keys = jax.random.split(jax.random.key(0), 50)
    drawn = jax.vmap(Discrete([2, 8], joint_mask=True).sample, (0, None))(keys, mask)
    assert np.unique(drawn, axis=0).tolist() == [[0, 0], [1, 1]]
    assert Discrete([2, 8], joint_mask=False).sample(keys[0], mask).tolist() == [0, 1]
    for unclear in (Discrete.from_bounds(0, [1, 7]), Discrete([3, 8]).replace(n=[2, 8])):
        with pytest.raises(ValueError, match="joint_mask=False for rows, or joint_mask=True"):
            unclear.sample(keys[0], mask)
    assert Discrete([2, 3], joint_mask=False).replace(n=[2, 8]).joint_mask is False
    with pytest.raises(ValueError, match="joint_mask=False for rows, or joint_mask=True"):
        Discrete([2, 8]).sample(keys[0], mask)
