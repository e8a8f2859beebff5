import os
import pickle
import resource
import signal
import subprocess
import sys
from collections import OrderedDict, namedtuple
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import enfold
from enfold.tools.checkpoint import CheckpointError, load, save
from tests.toys import assert_trees_match

FORMAT_1 = Path(__file__).parents[1] / "data" / "format_1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def training_stack():
    env = enfold.TruncationWrapper(enfold.create("enfold::Pendulum-v1"), 3)
    env = enfold.VmapWrapper(enfold.AutoResetWrapper(enfold.EpisodeStatisticsWrapper(env)), 2)
    return enfold.ObservationNormalizationWrapper(env)


def odd_leaves():
    return {
        "key": jax.random.wrap_key_data(np.arange(6, dtype=np.uint32).reshape(3, 2)),
        "rbg": jax.random.wrap_key_data(np.arange(4, dtype=np.uint32), impl="rbg"),
        "bfloat16": jax.device_put(np.array([1.5, -2], jnp.bfloat16)),
        "float8": jax.device_put(np.array([[1.5, -2]], jnp.float8_e4m3fn)),
        "complex": jax.device_put(np.complex64(1 + 2j)),
        "weak": jnp.full((2,), 0.5),
        "empty": jax.device_put(np.zeros((0, 3), np.float32)),
        "numpy": [np.arange(6.0).reshape(2, 3).T, np.int64(2**40), np.array(True)],
        "python": (True, 2**70, 0.1, float("inf"), "adam"),
        "a/b": {"c": np.int8(1)},
        "a": {"b/c": np.int8(2), "none": None},
    }


def assert_identical(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (type(a), repr(a)) == (type(b), repr(b))
        assert getattr(a, "committed", None) == getattr(b, "committed", None)


def test_every_kind_of_leaf_comes_back_as_it_was(path):
    save(path, odd_leaves())
    assert_identical(load(path, like=odd_leaves()), odd_leaves())


@pytest.mark.parametrize("tree", [None, 3, np.array([1, 2], ">i4"), np.broadcast_to(1.0, (2, 2))])
def test_a_bare_leaf_is_a_tree(path, tree):
    save(str(path), tree)
    np.testing.assert_array_equal(load(str(path), tree), tree)


def test_a_resumed_run_equals_an_unbroken_one(path):
    env = training_stack()
    step, action = jax.jit(env.step), np.ones((2, 1), np.float32)

    def run(state, steps):
        for _ in range(steps):
            state, _ = step(state, action)
        return state

    middle = run(jax.jit(env.init)(jax.random.key(0))[0], 4)
    save(path, middle)
    like = jax.eval_shape(env.init, jax.random.key(1))[0]
    for restored in (load(path, like=like), pickle.loads(pickle.dumps(middle))):
        assert_trees_match(run(restored, 7), run(middle, 7), tolerance=0)
    assert step._cache_size() == 1


def test_a_file_of_format_1_still_loads():
    """The file has `odd_leaves()`, and the state of `training_stack()` after four steps."""
    like = jax.eval_shape(training_stack().init, jax.random.key(0))[0]
    restored = load(FORMAT_1, like={"env": like, "odd": odd_leaves()})
    assert_identical(restored["odd"], odd_leaves())
    resets = enfold.find_state(restored["env"], enfold.AutoResetState)
    assert resets.episodes.tolist() == restored["env"].unwrapped.time.tolist() == [1, 1]
    assert resets.final.stats.length.tolist() == [3, 3]


@pytest.mark.parametrize("name", ["global_obs", "drawn_params", "unnormalized_reward"])
def test_nothing_is_filled_in_for_a_new_file(path, name):
    save(path, info := enfold.Info(ZEROS, 0, False))
    with pytest.raises(CheckpointError, match=f"has state/{name}, which the file lacks"):
        load(path, info.update(**{name: ZEROS}))


def test_leaves_are_named_by_path_so_containers_may_change(path):
    class Renamed(enfold.FrozenPyTreeNode):
        weights: list

    save(path, {"net": namedtuple("Net", "weights")((np.float32(1), np.float32(2)))})
    assert sorted(safetensors.numpy.load_file(path)) == [f"state/net/weights/{i}" for i in (0, 1)]
    assert load(path, {"net": Renamed([np.float32(0)] * 2)})["net"].weights == [1, 2]


def test_a_python_counter_matches_the_array_that_jit_made_of_it(path):
    save(path, {"step": jnp.int32(7), "rate": 0.5})
    restored = load(path, like={"step": 0, "rate": jnp.float32(0)})
    assert_identical(restored, {"step": jnp.int32(7), "rate": 0.5})


ZEROS = np.zeros(2, np.float32)


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ({"a": ZEROS}, "the file has state/n, which `like` lacks"),
        ({"a": ZEROS, "n": 0, "b": [ZEROS]}, "`like` has state/b/0, which the file lacks"),
        (
            {"a": ZEROS[:1], "n": 0},
            r"the file has state/a as float32\[2\], but `like` expects float32\[1\]",
        ),
        (
            {"a": np.zeros(2), "n": 0},
            r"the file has state/a as float32\[2\], but `like` expects float64\[2\]",
        ),
        ({"a": 0.0, "n": 0}, "the file has state/a as .* expects a Python float"),
        ({"a": ZEROS, "n": 0.0}, "the file has state/n as a Python int, .* a Python float"),
    ],
)
def test_a_mismatch_names_the_file_and_the_leaf(path, like, message):
    save(path, {"a": ZEROS, "n": 1})
    with pytest.raises(CheckpointError, match=f"run.safetensors: {message}"):
        load(path, like)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-1], "incomplete"),
        (lambda data: data[:20], "incomplete"),
        (lambda data: b"", "incomplete"),
        (lambda data: pickle.dumps({"a": 1}), "not a checkpoint"),
        (lambda data: safetensors.numpy.save({"state/a": ZEROS}), "enfold.save did not write"),
        (lambda data: data.replace(b'format":"2"', b'format":"3"'), "format 3.*Upgrade"),
        (lambda data: data[:-1] + b"\x01", "data of state/a is damaged"),
        (lambda data: data.replace(b"F32", b"I32"), "data of state/a is damaged"),
        (lambda data: data.replace(b"12345", b"12346"), "index of arrays is damaged"),
    ],
)
def test_a_bad_file_is_named(path, spoil, message):
    save(path, {"a": ZEROS, "n": 12345})
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(CheckpointError, match=f"run.safetensors: .*{message}"):
        load(path, {"a": ZEROS, "n": 0})


def test_what_cannot_be_stored_is_refused(path):
    with pytest.raises(TypeError, match="state/fn, which is a Python builtin"):
        save(path, {"fn": len})
    with pytest.raises(TypeError, match="state/0, which is object"):
        save(path, [np.array([None])])
    with pytest.raises(TypeError, match="state, which is traced"):
        jax.eval_shape(lambda x: save(path, x), ZEROS)
    with pytest.raises(ValueError, match="Two leaves have the path state/1"):
        save(path, OrderedDict([(1, 0), ("1", 0)]))
    with pytest.raises(FileExistsError, match="not a regular file"):
        save(path.parent, 0)
    with pytest.raises(FileNotFoundError, match=r"run\.safetensors"):
        load(path, 0)
    assert not list(path.parent.iterdir())


def test_a_full_disk_leaves_the_earlier_file(path):
    save(path, 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match=r"run\.safetensors, so it is left as it was"):
            save(path, np.zeros(2**20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (load(path, 0), list(path.parent.iterdir())) == (1, [path])


def test_a_file_is_on_disk_before_it_replaces_the_earlier_one(path, monkeypatch):
    save(path, 1)
    path.chmod(0o640)
    link = path.with_name("latest")
    link.symlink_to(path)
    visible = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: visible.append(load(path, 0)))
    save(link, 2)
    assert visible == [1, 2]  # the draft is synced, then the folder
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640


SHARD_THEN_DIE = """
import resource, signal, sys
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from enfold.tools.checkpoint import load, save

jax.config.update("jax_num_cpu_devices", 2)
split = NamedSharding(Mesh(np.array(jax.devices()), ("batch",)), PartitionSpec("batch"))
keys = jax.random.wrap_key_data(np.arange(8, dtype=np.uint32).reshape(4, 2))
state = jax.device_put({"key": keys, "x": np.arange(4, dtype=np.int32)}, split)
save(sys.argv[1], state)
shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=split), state)
for like in (state, shapes):
    print([leaf.sharding == split for leaf in load(sys.argv[1], like).values()], flush=True)

# The kernel kills this process in mid-write, with no chance to clean up.
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
save(sys.argv[1], np.zeros(2**20))
"""


def test_sharded_arrays_are_restored_and_survive_a_killed_save(path):
    command = [sys.executable, "-c", SHARD_THEN_DIE, path]
    environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
    child = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (child.returncode, child.stdout) == (-signal.SIGXFSZ, "[True, True]\n" * 2), child.stderr
    keys = jax.random.wrap_key_data(np.zeros((4, 2), np.uint32))
    restored = load(path, {"key": keys, "x": np.zeros(4, np.int32)})
    assert restored["x"].tolist() == [0, 1, 2, 3]
    assert np.ravel(jax.random.key_data(restored["key"])).tolist() == list(range(8))


def test_a_missing_library_gives_the_install_command(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    for call in (save, load):
        with pytest.raises(ImportError, match=r'pip install "\.\[checkpoint\]"'):
            call(path, 0)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    save("~/run.safetensors", 3)
    assert load(tmp_path / "run.safetensors", 0) == load("~/run.safetensors", 0) == 3
