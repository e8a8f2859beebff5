"""The series that stand for the C library's functions are accurate."""

import jax.numpy as jnp
import numpy as np
import pytest

from enfold._compiler.native.options import compiling
from tests._compiler.native.compare import as_numpy, natively


def arguments(seed):
    """Floats of every size, many ordinary ones, and those next to multiples of pi / 2."""
    rng = np.random.default_rng(seed)
    anything = rng.integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    usual = rng.normal(size=20_000) * 10.0 ** rng.integers(-6, 3, 20_000)
    edges = [0, -0.0, 1, -1, 2, -3, 0.5, np.inf, -np.inf, np.nan]
    parts = [
        anything,
        usual,
        np.arange(2000) * np.pi / 2,
        np.repeat(edges, 10) if seed else edges * 10,
    ]
    x = np.concatenate(parts, dtype=np.float32, casting="same_kind")
    return np.where(np.abs(x) >= 1e-37, x, x * 0)  # XLA takes the tiniest numbers as 0.


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("lanes", "shape"), [(8, (-1,)), (1, (-1, 100))])
def test_functions_are_within_an_ulp(lanes, shape):
    names = ["sin", "cos", "exp", "expm1", "log", "log1p", "tanh", "arcsin", "arccos"]

    def functions(library, x, y):
        return [*(getattr(library, name)(x) for name in names), x**y, library.arctan2(x, y)]

    x, y = arguments(0).reshape(shape), arguments(1).reshape(shape)
    with compiling(lanes):
        results = natively(lambda x, y: functions(jnp, x, y), x, y)
    exact = functions(np, np.float64(x), np.float64(y))
    for name, got, true in zip(
        [*names, "pow", "atan2"], map(as_numpy, results), exact, strict=True
    ):
        np.testing.assert_allclose(got, np.float32(true), 1.2e-7, 1.2e-38, err_msg=name)
