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

from enfold._base import PyTree, is_key, needs_package, select
from enfold._base.trees import bound, split_leaves
from enfold._compiler.choices import reason_from, report_choice
from enfold._compiler.programs import call_traced
from enfold._compiler.settings import BACKENDS, Backend, Strategy
from enfold._compiler.versions import CACHE_IS_FAULTY, Switch

_DEBUGGING = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs", "jax_debug_key_reuse")
_CACHING = ("jax_compilation_cache_dir", "jax_enable_compilation_cache")
_PLAIN_AT_START = os.environ.get("ENFOLD_FAST_PATH", "1").lower() in ("0", "false", "off", "no")

_switch = Switch(not _PLAIN_AT_START)


class fast_path:
    """Turn enfold's changes to your code on or off: from now on, or in a `with` block.

    Off, XLA runs everything: it resets every instance, and selects among the results. Results are
    the same. `ENFOLD_FAST_PATH=0` starts a program with it off.

    Args:
        enabled: Whether to reset sparsely and to run kernels.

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

    return apply_sparsely(mask, fn, args, strategy, chunk_size, platform_in_use())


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

    XLA runs whatever the compiler fails on, except where "native" is `required`.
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
    """`call(function, arrays)` for `fn` with these arguments, whose other leaves stay static."""
    arrays, rest = split_leaves(given, (jax.Array, np.ndarray))
    return call(bound(lambda given: fn(*given[0], **given[1]), rest), arrays)


def choose_backend(fn: Callable[..., PyTree], size: int, *args: PyTree) -> tuple[str, str]:
    """What "auto" takes for `size` instances of `fn`, and why. No kernel is compiled."""
    if reason := ruled_out("auto"):
        return "xla", reason
    from enfold._compiler.native.cpu import direct

    (fn := jax.jit(fn, inline=True)).trace(*args)  # An error of its own is no reason for XLA.
    try:
        return direct.trace(fn, *args).choose("auto", size)
    except Exception as error:
        return "xla", reason_from(error)


def ruled_out(backend: Backend) -> str | None:
    """Why no kernel can run now, whatever it holds."""
    if not is_fast():
        return "the fast path is off, or one of JAX's debugging flags is on"
    if platform_in_use() != "cpu":
        return f"the device is a {platform_in_use()}"
    if not jax.config.values.get("jax_cpu_flush_subnormals", True):
        return "JAX is set to keep subnormal floats, which a kernel flushes to zero"
    check_backend(backend)
    if importlib.util.find_spec("llvmlite") is None:
        return "llvmlite is not installed"
    try:
        from enfold._compiler.native import call  # noqa: F401
        from enfold._compiler.native.cpu.usable import unusable

        reason = unusable()
    except Exception as error:
        reason = f"the compiler cannot be loaded: {error}"
    if reason:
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


@functools.cache
def _works() -> bool:
    with ThreadPoolExecutor(1) as pool:  # A thread of its own is outside the caller's trace.
        error = pool.submit(_try_sparse_reset).exception()
    if error is not None:
        warnings.warn(
            f"enfold cannot use its fast path on JAX {jax.__version__} ({error!r}). Results are "
            "the same, but slower. Upgrade enfold, or install an earlier JAX.",
            stacklevel=2,
        )
    return error is None


def _try_sparse_reset() -> None:
    from enfold._compiler.xla.sparse import apply_sparsely

    def update(mask: jax.Array, x: jax.Array) -> PyTree:
        return apply_sparsely(mask, lambda x: (-x,), (x,), "auto", 1, "cpu")

    traced = jax.jit(jax.vmap(update)).trace(np.ones(2, bool), np.ones(2, np.int32))
    traced.lower(lowering_platforms=("cpu",))
