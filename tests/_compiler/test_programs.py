"""A function is traced on every call, and compiled only when it does something new."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import enfold
from enfold._compiler import programs
from enfold._compiler.fingerprints import fingerprint
from enfold._compiler.programs import call_traced, program_for

KEY = jax.random.key(0)
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def _forget():
    programs.forget_programs()


def of(fn, *args):
    return fingerprint(jax.make_jaxpr(lambda *xs: fn(*xs))(*args or [X]))


def in_old_layout(x):
    with jax.threefry_partitionable(False):
        return jax.random.bits(KEY, (3,))


DIFFERENT = [
    *(lambda x, c=c: x * c for c in (0.0, -0.0, 1.0, np.nextafter(np.float32(1), 2), X, X + 1)),
    *(lambda x, axis=axis: jnp.flip(x, axis) for axis in (0, 1)),
    lambda x: (x + 1) - x,
    lambda x: x - (x + 1),
    lambda x: jax.jit(lambda y: y + X)(x),
    lambda x: jax.jit(lambda y: y + X[::-1])(x),
    lambda x: jax.lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x),
    lambda x: jax.lax.cond(x.sum() > 0, jnp.cos, jnp.sin, x),
    jax.nn.relu,
    lambda x: jax.checkpoint(lambda y: y + 1)(x),
    lambda x: jax.checkpoint(lambda y: y + 2)(x),
    lambda x: jax.lax.scan(lambda c, y: (c + y, c), x[0], x),
    lambda x: jax.lax.scan(lambda c, y: (c + y, c), x[0], x, reverse=True),
    lambda x: x.at[jnp.array([5])].get(mode="fill", fill_value=1),
    lambda x: x.at[jnp.array([5])].get(mode="fill", fill_value=2),
    lambda x: x.at[jnp.array([5])].get(mode="clip"),
    lambda x: jnp.linalg.solve(x @ x.T, x),
    lambda x: jax.pure_callback(np.sin, x, x),
    lambda x: jax.pure_callback(np.cos, x, x),
    lambda x: jax.random.bits(KEY, (3,)),
    in_old_layout,
]


def test_fingerprints_are_equal_just_where_the_functions_are():
    first = list(map(of, DIFFERENT))
    assert len(set(first)) == len(DIFFERENT)
    jax.clear_caches()
    assert list(map(of, DIFFERENT)) == first


def test_a_fingerprint_sees_a_write_to_a_constant():
    table = X.copy()
    jaxpr = jax.make_jaxpr(jax.jit(lambda x: x + table))(X)
    before, run = fingerprint(jaxpr), lambda: jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, X)[0]
    table += 1
    assert (fingerprint(jaxpr) == before) == (run() == 2 * X).all()


def test_a_change_is_seen_and_new_values_of_an_array_compile_nothing():
    held = {"weights": X.copy(), "op": jnp.add}

    def fn(x):
        return {"y": held["op"](x, held["weights"])}

    for _ in range(2):
        held["weights"] += 1
        np.testing.assert_array_equal(call_traced(fn, X)["y"], X + held["weights"])
    assert len(programs._programs) == 1
    held["op"] = jnp.multiply
    np.testing.assert_array_equal(call_traced(fn, X)["y"], X * held["weights"])


@pytest.mark.parametrize("backend", ["xla", "native"])
def test_a_stack_is_compiled_once_for_each_strategy(backend):
    for strategy in ("sparse", "sparse", "auto", "auto"):
        env = enfold.AutoResetWrapper(enfold.create("enfold::CartPole-v1"), strategy=strategy)
        env = enfold.VmapWrapper(env, 4, backend=backend)
        call_traced(lambda key, env=env: env.step(env.init(key)[0], jnp.ones(4, int)), KEY)
    assert len(programs._programs) == 2


def test_each_call_reaches_its_own_callbacks():
    def run(offset):
        seen = []

        def step(total, x):
            jax.lax.cond(x > 0, lambda: jax.debug.callback(seen.append, x), lambda: None)
            return total + io_callback(lambda x: x + np.float32(offset), x, x), None

        return call_traced(lambda xs: jax.lax.scan(step, 0.0, xs)[0], X[0]), seen

    assert [run(0), run(10)] == [(3, [1, 2]), (33, [1, 2])]
    assert len(programs._programs) == 1


def test_inside_a_trace_the_function_keeps_its_own_derivative():
    def slope(factor):
        same = jax.custom_jvp(lambda x: x)
        same.defjvps(lambda t, *_: factor * t)
        return jax.grad(lambda x: call_traced(lambda: same(x)))(1.0)

    assert (slope(2), slope(3)) == (2, 3)


def test_a_program_keeps_what_it_was_made_with_and_equal_ones_are_shared():
    table = X.copy()
    made = [program_for(lambda x: [x["a"] + table], {"a": X}, donate_argnums=0) for _ in range(2)]
    assert len(programs._programs) == 1
    table += 1
    made.append(program_for(lambda x: [x["a"] + table], {"a": X}, donate_argnums=0))
    given = [jnp.zeros_like(X) for _ in made]
    assert [run({"a": x})[0][0, 0] for run, x in zip(made, given, strict=True)] == [0, 0, 1]
    assert all(x.is_deleted() for x in given)
