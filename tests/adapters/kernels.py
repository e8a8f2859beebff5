"""A suite's code in a kernel, with its auto-reset, against XLA."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np

import enfold
from enfold._base.keys import is_key
from enfold._base.trees import named_leaves
from tests._compiler.native.compare import optimised

INSTANCES = 9  # a full vector of lanes, and one more
ROUNDING = 1e-5  # of a leaf's largest value
SPREADS, NUDGES = 4, 400  # A line search may go the other way on only one nudge in a hundred.


def check_native(env, steps, in_kernel=None, as_argument=False):
    """A batch plays in a kernel, and XLA makes each of its steps again from the state before.

    Episodes are cut short, so that each instance resets. Keys and integers must be equal, and
    floats within `ROUNDING`. A solver enlarges rounding, so a leaf may differ by more, up to
    `SPREADS` times what XLA's own result moves when the state and the parameters move by
    their last bits. With its optimiser off, XLA fuses no multiplication with an addition, and MJX's
    line search then ends elsewhere. So a step that differs is judged by XLA as users have it.

    To plant an error, pass the environment to compile as `in_kernel`. An environment that is passed
    `as_argument` has its parameters as operands, so others of its shapes share the kernel.
    """
    batch = enfold.VmapWrapper(_stack(in_kernel or env, steps), INSTANCES, backend="native")
    sample = jax.jit(batch.action_space.sample)
    step = functools.partial(jax.jit(_step), batch) if as_argument else jax.jit(batch.step)
    plain = enfold.with_backend(_stack(env, steps), "xla")
    quick, usual = jax.jit(_step), optimised(_step, quickly=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "XLA runs")
        state, info = jax.jit(batch.init)(jax.random.key(0))
        for t in range(steps):
            action = sample(jax.random.key(t), info.get("action_mask"))
            before, (state, info) = state, step(state, action)
            for i, (*args, got) in enumerate(_instances((before, action, (state, info)))):
                wrong = differences(got, quick, plain, *args)
                wrong = wrong and differences(got, usual, plain, *args)
                assert not wrong, f"step {t} of instance {i} differs from XLA's: {wrong}"
    assert np.all(enfold.find_state(state, enfold.AutoResetState).episodes)


def _step(env, state, action):
    return env.step(state, action)


def _stack(env, steps):
    return enfold.AutoResetWrapper(enfold.TruncationWrapper(env, max(1, 2 * steps // 3)))


def _instances(tree):
    leaves, structure = jax.tree.flatten(tree)
    columns = [_unstack(x) if is_key(x) else np.asarray(x) for x in leaves]
    return map(structure.unflatten, zip(*columns, strict=True))


_unstack, _bits = jax.jit(lambda keys: list(keys)), jax.jit(jax.random.key_data)


def differences(got, step, *args, rounding=ROUNDING):
    """For each leaf that is further from that of `step(*args)` than it may be: how far, and may be.

    The last argument is the action, which is not nudged.
    """
    expected = _numbers(step(*args))
    errors = _distances(_numbers(got), expected)
    margins = {name: rounding * _scale(expected[name]) for name in errors}
    rng = np.random.default_rng(0)
    for _ in range(NUDGES):
        if all(errors[name] <= margins[name] for name in errors):
            break
        moved = _distances(_numbers(step(*_nudged(args[:-1], rng), args[-1])), expected)
        margins = {name: max(x, SPREADS * moved.get(name, 0)) for name, x in margins.items()}
    return {name: (x, margins[name]) for name, x in errors.items() if x > margins[name]}


def _numbers(tree):
    """The leaves by name, less lists of contacts: rounding orders those of equal depth.

    MJX has a few rows of constraints for each contact, so those are compared in sorted order.
    """
    leaves = {
        name: np.asarray(_bits(x) if is_key(x) else x)
        for name, x in named_leaves(tree).items()
        if "._impl.contact." not in name and "_manifolds." not in name
    }
    return {name: np.sort(x, 0) if "._impl.efc_" in name else x for name, x in leaves.items()}


def _distances(got, expected):
    """The greatest difference in each leaf that has one."""
    found = {}
    assert got.keys() == expected.keys()
    for name, b in expected.items():
        if not np.array_equal(a := got[name], b, equal_nan=True):
            differs = (a != b) & ~(np.isnan(a) & np.isnan(b)) & ~_are_next_halves(a, b)
            gap = np.abs(np.float64(a[differs]) - np.float64(b[differs])).max(initial=0)
            found[name] = float(np.nan_to_num(gap, nan=np.inf))
    return found


def _are_next_halves(a, b):
    """Craftax computes a part of its observation in float16, whose rounding is that coarse."""
    if a.dtype.kind != "f":
        return np.False_
    with np.errstate(over="ignore"):
        return (np.float16(a) == a) & (np.nextafter(np.float16(a), np.float16(b)) == b)


def _scale(x):
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return 0
    return float(np.abs(x[np.isfinite(x)]).max(initial=1))


def _nudged(tree, rng):
    def nudge(x):
        if getattr(x, "dtype", None) != np.float32 or getattr(x, "weak_type", False):
            return x
        x = np.asarray(x)
        return np.nextafter(x, x * rng.choice(np.float32([0.5, 1, 2]), x.shape))

    return jax.tree.map(nudge, tree)
