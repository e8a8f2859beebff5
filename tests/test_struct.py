import collections
import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfold import Container, FrozenPyTreeNode, Info, InfoContainer, field, static_field


class Spring(FrozenPyTreeNode):
    stiffness: float
    name: str = static_field(default="spring")
    coils: int = field(pytree_node=False, default=3)

    def __post_init__(self):
        if self.stiffness <= 0:
            raise ValueError("stiffness must be positive")


class Record(Container):
    value: float
    unit: str = static_field(default="m")


def test_only_leaf_fields_are_leaves_and_paths_name_them():
    [(path, leaf)] = jax.tree.leaves_with_path(Spring(2.0))
    assert (jax.tree_util.keystr(path), leaf) == (".stiffness", 2.0)


def test_nodes_are_frozen_and_replace_copies():
    spring = Spring(2.0)
    with pytest.raises(dataclasses.FrozenInstanceError):
        spring.stiffness = 3.0
    assert spring.replace(stiffness=3.0, name="b") == Spring(3.0, "b")
    assert spring == Spring(2.0)
    with pytest.raises(TypeError, match=r"no field 'stifness'.*stiffness, name, coils"):
        spring.replace(stifness=1.0)


def test_validation_runs_on_construction_and_replace_but_not_on_unflatten():
    with pytest.raises(ValueError, match="positive"):
        Spring(-1.0)
    with pytest.raises(ValueError, match="positive"):
        Spring(1.0).replace(stiffness=0.0)
    assert jax.tree.map(lambda x: -x, Spring(1.0)).stiffness == -1.0
    assert jax.grad(lambda spring: -(spring.stiffness**2))(Spring(3.0)).stiffness == -6.0


def test_only_static_fields_cause_a_new_trace():
    traces = []
    read = jax.jit(lambda spring: traces.append(spring.name) or spring.stiffness)
    values = [read(spring) for spring in (Spring(1.0), Spring(2.0), Spring(3.0, "b"))]
    assert (values, traces) == ([1, 2, 3], ["spring", "b"])


def test_equality_compares_values_shapes_dtypes_and_static_fields():
    one = Record(np.ones(2), key=jax.random.key(0))
    assert one == Record(np.ones(2), key=jax.random.key(0))
    assert hash(one) == hash(Record(np.ones(2), key=jax.random.key(0)))
    for change in (
        {"value": np.zeros(2)},
        {"value": np.ones(1)},
        {"value": np.ones(2, int)},
        {"key": jax.random.key(1)},
        {"unit": "s"},
        {"more": 1},
    ):
        assert one != one.update(**change), change


def test_extras_are_leaves_in_an_order_that_ignores_how_they_were_added():
    a, b = Record(1.0, x=2, y=3), Record(1.0, y=3).update(x=2)
    assert jax.tree.structure(a) == jax.tree.structure(b)
    assert jax.tree.leaves(b) == [1.0, 2, 3]
    assert dict(b.items()) == {"value": 1.0, "x": 2, "y": 3, "unit": "m"}
    assert jax.jit(lambda record: record.update(z=record.x * record.y))(b).z == 6


def test_extras_can_be_read_and_removed():
    record = Record(1.0, x=2)
    assert (record.get("x"), record.get("y"), record.get("y", 5)) == (2, None, 5)
    assert record.without("x") == Record(1.0)
    assert record.x == 2
    with pytest.raises(AttributeError, match=r"no field 'y'.*x"):
        _ = record.y
    with pytest.raises(ValueError, match="fixed field"):
        record.without("value")


@pytest.mark.parametrize("name", ["items", "update", "done", "next_obs"])
def test_an_extra_cannot_hide_a_member(name):
    with pytest.raises(ValueError, match=name):
        Info(0, 0, False, **{name: 1})
    with pytest.raises(ValueError, match=name):
        Info(0, 0, False).update(**{name: 1})


def test_nodes_pickle_with_their_extras():
    for node in (Spring(2.0, "b"), Record(1.0, x=np.arange(3)), Info(0, 1, True, won=True)):
        assert pickle.loads(pickle.dumps(node)) == node


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("zero", [0, 0.0, False, np.int32(0), np.float16(0), np.zeros((), "f4")])
def test_info_makes_rewards_and_flags_canonical(zero, x64):
    with jax.enable_x64(x64):
        made = Info(obs=None, reward={"a": zero}, terminated=zero, truncated=zero)
        for info in (made, made.update(reward={"a": zero}, terminated=zero, truncated=zero)):
            types = [jax.typeof(x) for x in (info.reward["a"], info.terminated, info.truncated)]
            assert [t.dtype for t in types] == [np.float64 if x64 else np.float32, bool, bool]
            assert not any(t.weak_type for t in types)


def test_done_and_next_obs():
    assert InfoContainer is Info
    flags = jnp.array([True, False, False]), jnp.array([False, True, False])
    info = Info(jnp.zeros((3, 2)), jnp.zeros(3), *flags)
    assert info.done.tolist() == [True, True, False]
    assert info.next_obs is info.obs
    info = info.update(final=info.update(obs=jnp.ones((3, 2))))
    assert info.next_obs.tolist() == [[1, 1], [1, 1], [0, 0]]


def test_reprs_are_short_in_any_container():
    big = np.zeros((64, 64), np.uint8)
    assert repr(Spring(2.0)) == "Spring(stiffness=2.0, name='spring', coils=3)"
    assert repr(Info({"a": big}, 1, False)) == (
        "Info(obs={'a': uint8[64, 64]}, reward=1, terminated=False, truncated=False)"
    )
    pair = collections.namedtuple("Pair", "a b")(big, 1)
    assert repr(Container(x=[(big,), pair])) == (
        "Container(x=[(uint8[64, 64],), Pair(a=uint8[64, 64], b=1)])"
    )


def test_reprs_need_no_values():
    gone, shown = jnp.ones(2, jnp.float32), []
    gone.delete()
    assert repr(Container(x=gone)) == "Container(x=float32[2])"
    assert repr(Container(x=jax.random.key(0))) == "Container(x=key<fry>[])"
    jax.eval_shape(lambda x: shown.append(repr(Container(x=x))), jnp.int32(1))
    assert shown == ["Container(x=int32[])"]
