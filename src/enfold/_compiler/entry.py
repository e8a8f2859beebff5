"""The ways into the fast path, and all that decides whether it is taken.

The modules behind it use JAX's internals. They are imported and tried out on first use, and if that
fails, enfold warns once and runs the plain path, whose results are the same.
"""

import functools
import importlib.util
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from enfold._base import Key, PyTree, is_key, needs_package, select
from enfold._compiler.choices import report_choice
from enfold._compiler.programs import call_traced
from enfold._compiler.settings import BACKENDS, Backend, Strategy
from enfold._compiler.versions import CACHE_IS_FAULTY, Switch

_DEBUGGING = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs", "jax_debug_key_reuse")
_CACHING = ("jax_compilation_cache_dir", "jax_enable_compilation_cache")
_PLAIN_AT_START = os.environ.get("ENFOLD_FAST_PATH", "1").lower() in ("0", "false", "off", "no")

_switch = Switch(not _PLAIN_AT_START)


class fast_path:
    """Turn enfold's changes to your code on or off: from now on, or in a `with` block.

    Off, every instance is reset and the results are selected, and random numbers and branches are
    JAX's own operations. Results are the same. `ENFOLD_FAST_PATH=0` starts a program with it off.

    Args:
        enabled: Whether to reset sparsely and to swap operations for faster ones.

    Example:
        >>> env = enfold.AutoResetWrapper(enfold.create("enfold::CartPole-v1"))
        >>> with enfold.fast_path(False):
        ...     run = enfold.rollout(env, None, jax.random.key(0), 3)
    """

    def __init__(self, enabled: bool) -> None:
        if not isinstance(enabled, bool):
            raise TypeError(f"fast_path takes True or False, got {enabled!r}.")
        self._before = _switch.set(enabled)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        _switch.set(self._before)


def is_fast() -> bool:
    """Whether the fast path is on, usable, and not in the way of a debugging tool."""
    if not _switch or any(map(jax.config.values.get, _DEBUGGING)):
        return False
    if CACHE_IS_FAULTY and all(map(jax.config.values.get, _CACHING)) and platform_in_use() == "cpu":
        warnings.warn(
            f"enfold's fast path is off: on a CPU, the compilation cache of JAX {jax.__version__} "
            "gives wrong results for loops. Turn the cache off, or install JAX 0.6.2 or later.",
            stacklevel=1,
        )
        return False
    return _works()


def platform_in_use() -> str:
    """That of the default device. Where a program ends up elsewhere, its lowering says so."""
    device = jax.config.values["jax_default_device"] or jax.default_backend()
    return getattr(device, "platform", device)


def rewrites() -> bool:
    """Whether operations are swapped. JAX's older layout of random numbers gives other bits."""
    is_usual = jax.config.values.get("jax_threefry_partitionable", True)
    return is_fast() and platform_in_use() == "cpu" and is_usual and _hash_matches()


def call_rewritten(fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """Call `fn(*args)`, which must be traceable and return arrays, with faster operations."""
    if not rewrites():
        return fn(*args)
    from enfold._compiler.xla.rewriting import rewritten_call

    return rewritten_call(fn, *args)


def apply_where(
    mask: jax.Array,
    fn: Callable[..., PyTree],
    args: tuple[PyTree, ...],
    strategy: Strategy = "auto",
    chunk_size: int | None = None,
) -> PyTree:
    """Return `fn(*args)` if the scalar `mask` holds, else `args`; both have the same structure."""
    # Under vmap, the rbg generators draw all from the first key, so a chunk would change results.
    kinds = [str(jax.random.key_impl(x)) for x in jax.tree.leaves(args) if is_key(x)]
    if not is_fast() or any("rbg" in kind for kind in kinds):
        return select(mask, tuple(fn(*args)), args)
    from enfold._compiler.xla.sparse import apply_sparsely

    return apply_sparsely(mask, fn, args, strategy, chunk_size, platform_in_use(), rewrites())


def check_backend(backend: Backend) -> None:
    """Refuse a backend that is unknown, or not installed."""
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, got {backend!r}.")
    if backend == "native":
        with needs_package('backend="native"', extra="native"):
            import llvmlite  # noqa: F401


def call_on(
    backend: Backend, fn: Callable[..., PyTree], *args: PyTree, required: bool = True
) -> PyTree:
    """Call `fn(*args)` for one instance. Under any number of `vmap`s, the backend runs the batch.

    Unless it is `required`, "native" leaves to XLA what it cannot compile.
    """
    if backend == "xla":
        return fn(*args)
    if reason := ruled_out(backend):
        report_choice("xla", reason)
        return fn(*args)
    from enfold._compiler.native.call import call_instance

    def rule_out(reason: str) -> None:
        _warn_if_native(backend, reason)
        report_choice("xla", reason)

    return call_instance(backend, required, rule_out, fn, *args)


def map_instances(backend: Backend, fn: Callable[..., PyTree], size: int, *args: PyTree) -> PyTree:
    """`jax.vmap(fn)(*args)` over `size` instances, on a backend."""
    return jax.vmap(functools.partial(call_on, backend, fn), axis_size=size)(*args)


def vmap(
    fn: Callable[..., PyTree], in_axes: PyTree = 0, backend: Backend = "auto"
) -> Callable[..., PyTree]:
    """`jax.vmap` through enfold's compiler, for any function of one instance.

    Each instance takes its own branches and ends its own loops, so a whole episode, a planner or a
    level generator can be one function. Outside `jit`, each call traces `fn`, and compiles it only
    if it has changed. Small arrays that `fn` closes over count as part of it, so pass weights as
    arguments.

    Args:
        fn: What one instance does.
        in_axes: As for `jax.vmap`. The results have the batch on their first axis.
        backend: "auto", "native" or "xla": see `with_backend`. An environment that `fn` steps
            keeps its own backend wherever XLA runs `fn`.

    Returns:
        The function for a batch.

    Example:
        >>> def halvings(x):
        ...     halve = lambda carry: (carry[0] / 2, carry[1] + 1)
        ...     return jax.lax.while_loop(lambda carry: carry[0] > 1, halve, (x, 0))[1]
        >>> enfold.vmap(halvings)(jnp.array([2.0, 8.0, 1000.0])).tolist()
        [1, 3, 10]
    """
    check_backend(backend)

    def one(*args: PyTree, **named: PyTree) -> PyTree:
        return _over_arrays(functools.partial(call_on, backend), fn, args, named)

    batched = jax.vmap(one, in_axes)

    @functools.wraps(fn, updated=())
    def run(*args: PyTree, **named: PyTree) -> PyTree:
        return _over_arrays(call_traced, batched, args, named)

    return run


def _over_arrays(call: Callable[..., PyTree], fn: Callable[..., PyTree], *given: PyTree) -> PyTree:
    """`call(function, *arrays)` for `fn` with these arguments, whose other leaves stay static."""
    leaves, structure = jax.tree.flatten(given)
    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, jax.Array | np.ndarray)}

    def function(*values: jax.Array) -> PyTree:
        merged = dict(enumerate(leaves)) | dict(zip(arrays, values, strict=True))
        args, named = jax.tree.unflatten(structure, merged.values())
        return fn(*args, **named)

    return call(function, *arrays.values())


def choose_backend(
    backend: Backend, fn: Callable[..., PyTree], size: int, *args: PyTree
) -> tuple[str, str]:
    """The backend that `size` instances of `call_on` would take, and why. Nothing is compiled."""
    if reason := "it was asked for" if backend == "xla" else ruled_out(backend):
        return "xla", reason
    from enfold._compiler.native.call import choose_for

    return choose_for(backend, fn, size, *args)


def ruled_out(backend: Backend) -> str | None:
    """Why no kernel can run now, whatever it holds."""
    if not is_fast():
        return "the fast path is off, or one of JAX's debugging flags is on"
    if platform_in_use() != "cpu":
        return f"the device is a {platform_in_use()}"
    check_backend(backend)
    if importlib.util.find_spec("llvmlite") is None:
        return "the extra native is not installed"
    from enfold._compiler.native.choice import unusable

    if reason := unusable():
        _warn_if_native(backend, reason)
    return reason


@functools.cache
def _warn_if_native(backend: Backend, reason: str) -> None:
    if backend == "native":
        warnings.warn(
            f'XLA runs in place of backend="native": {reason}. Results are the same. With '
            'backend="auto" there is no warning.',
            stacklevel=2,
        )


def _tried_once(loss: str) -> Callable[[Callable[[], None]], Callable[[], bool]]:
    """Make a trial say whether it passed. A thread of its own is outside the caller's trace."""

    def decorate(trial: Callable[[], None]) -> Callable[[], bool]:
        def passes() -> bool:
            with ThreadPoolExecutor(1) as pool:
                error = pool.submit(trial).exception()
            if error is not None:
                warnings.warn(
                    f"enfold {loss} on JAX {jax.__version__} ({error!r}). Results are the same, "
                    "but slower. Upgrade enfold, or install an earlier JAX.",
                    stacklevel=2,
                )
            return error is None

        return functools.cache(passes)

    return decorate


@_tried_once("cannot use its fast path")
def _works() -> None:
    from enfold._compiler.xla.sparse import apply_sparsely

    def redraw(key: Key) -> tuple[Key]:
        return (jax.lax.cond(jax.random.bits(key) > 0, lambda: key, lambda: jax.random.clone(key)),)

    def update(mask: jax.Array, key: Key) -> PyTree:
        return apply_sparsely(mask, redraw, (key,), "auto", None, "cpu", rewrites=True)

    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0, impl="threefry2x32")))
    jax.jit(jax.vmap(update)).trace(np.ones(2, bool), keys).lower(lowering_platforms=("cpu",))


@_tried_once("leaves random numbers to JAX")
def _hash_matches() -> None:
    from enfold._compiler.xla.hashing import expected_draws

    def draws(data: jax.Array) -> list[jax.Array]:
        key = jax.random.wrap_key_data(data, impl="threefry2x32")
        keys = jax.random.split(key, 3), jax.random.fold_in(key, 2)
        return [jax.random.bits(key, (3,), np.uint32), *map(jax.random.key_data, keys)]

    data = np.array([0x243F6A88, 0x85A308D3], np.uint32)
    with jax.default_device("cpu"):
        if not all(map(np.array_equal, jax.jit(draws)(data), expected_draws(data))):
            raise ValueError("its Threefry differs from JAX's")
